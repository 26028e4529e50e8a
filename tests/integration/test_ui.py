"""MLflow's real server and web interface, in Chromium."""

import re
import shutil
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from explorer_fixtures import drive_explorer, make_explorer_sweep
from mlflow import MlflowClient
from playwright.sync_api import expect
from support import (
    HTML_NAME,
    find_free_port,
    list_mlflow_runs,
    list_surviving_processes,
    run_funnel,
    start_funnel,
    wait_until,
)

from funnel.sweep import api
from funnel.sweep.state.driver_status import DriverStatus
from funnel.sweep.state.repository import SweepState
from funnel.sweep.tracking.sync import CONTENT_HASH_TAG, SWEEP_TAG, synchronize_sweep


class UiServer(NamedTuple):
    directory: Path
    url: str
    process: subprocess.Popen


@pytest.fixture(scope="module")
def ui_server(completed_sweep, tmp_path_factory):
    """`funnel ui` on a copy of the sweep."""
    directory = shutil.copytree(completed_sweep.directory, tmp_path_factory.mktemp("ui") / "sweep")
    server = start_funnel("ui", directory, "--no-browser")
    url = server.stdout.readline().strip()
    assert url, server.stderr.read()
    yield UiServer(directory, url, server)
    server.send_signal(signal.SIGTERM)
    assert server.wait(30) == 143
    wait_until(lambda: not list_surviving_processes(server), 5)


def open_page(page, url):
    page.goto(url)
    page.reload()  # MLflow ignores a change of the artifact in its URL


def test_printed_url_is_the_explorer_and_the_pages_link_to_the_trials(ui_server, browser_page):
    open_page(page := browser_page, ui_server.url)
    explorer = page.frame_locator("iframe")
    expect(explorer.get_by_role("img", name=f"Reconstructions under {HTML_NAME}")).to_have_js_property(
        "naturalWidth", 96
    )

    open_page(page, sweep_page_url := ui_server.url.replace("explorer.html", "README.md"))
    expect(page.get_by_role("heading", name=f"Against {HTML_NAME}")).to_be_visible()
    expect(page.get_by_role("img", name="front-0")).to_have_js_property("naturalWidth", 1024)
    page.get_by_role("link", name=re.compile(r"^1( |$)")).first.click()
    expect(page.get_by_text("--trial 1 --export bundle")).to_be_visible()
    for name in ("pictures-1", "confusion-0-0"):
        expect(page.get_by_role("img", name=name)).not_to_have_js_property("naturalWidth", 0)

    open_page(page, sweep_page_url)
    page.get_by_role("link", name="All trials").click()
    expect(page.get_by_role("link", name="trial 1", exact=True)).to_be_visible()
    for name in ("ssim", "leakage_bits"):
        expect(page.get_by_role("columnheader", name=name).first).to_be_in_viewport()


def test_explorer_works_inside_mlflow(ui_server, browser_page, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server_url := ui_server.url.partition("/#")[0])
    urls = synchronize_sweep(make_explorer_sweep(tmp_path), DriverStatus())
    open_page(browser_page, f"{server_url}/{urls.get_artifact_url(urls.sweep_run_id, 'explorer.html')}")
    drive_explorer(browser_page, browser_page.frame_locator("iframe"), tmp_path, capsys)


def test_pages_curves_and_statuses_follow_a_real_driver(ui_server, completed_sweep, browser_page):
    def get_runs():
        runs = list_mlflow_runs(ui_server.directory)
        return {run.info.run_name: run for run in runs if run.data.tags[SWEEP_TAG] != "id"}  # not the synthetic sweep's

    def has_curve():
        assert driver.poll() is None, driver.stderr.read()
        return (run := get_runs().get("trial 4")) and "training/mse" in run.data.metrics

    options = ["--out", ui_server.directory, "--trials", 5, "--set", "training.steps=1000000"]
    driver = start_funnel("sweep", completed_sweep.spec_path, *options)
    try:
        wait_until(has_curve, 240)
        assert [get_runs()[name].info.status for name in ("sweep", "trial 3", "trial 4")] == [
            "RUNNING",
            "FINISHED",
            "RUNNING",
        ]
        open_page(browser_page, ui_server.url)
        explorer = browser_page.frame_locator("iframe")
        expect(explorer.locator("#status")).to_contain_text("sweep: running; trials: 1 ")
        explorer.locator("#maxBits").fill("2")
        expect(explorer.locator("#pick h2")).to_have_text("Pick: trial 0")
    finally:
        driver.terminate()
    assert driver.wait(120) == 143
    wait_until(lambda: [get_runs()[name].info.status for name in ("sweep", "trial 4")] == ["KILLED"] * 2, 60)


def test_server_listens_only_on_loopback(ui_server):
    descendants = psutil.Process(ui_server.process.pid).children(recursive=True)
    connections = [connection for process in descendants for connection in process.net_connections()]
    assert {connection.laddr.ip for connection in connections if connection.status == "LISTEN"} == {"127.0.0.1"}


def test_limited_synchronization_updates_the_sweep_run_and_the_front_first(completed_sweep, tmp_path):
    directory = shutil.copytree(completed_sweep.directory, tmp_path / "sweep", ignore=shutil.ignore_patterns("ml*"))

    def synchronize_and_list_runs(max_trial_count):
        synchronize_sweep(SweepState.open(directory), DriverStatus(), max_trial_count=max_trial_count)
        tags = [run.data.tags for run in list_mlflow_runs(directory)]
        return sorted(tag.get("on_front", "sweep run") for tag in tags if CONTENT_HASH_TAG in tag)

    assert synchronize_and_list_runs(1) == ["sweep run", "true"]
    assert len(synchronize_and_list_runs(None)) == 5


def test_external_server_gets_each_run_once_after_an_outage(ui_server, completed_sweep, tmp_path, monkeypatch):
    directory = shutil.copytree(completed_sweep.directory, tmp_path / "sweep")
    metadata = (directory / "sweep.json").read_text().replace(SweepState.open(directory).metadata.id, "another")
    (directory / "sweep.json").write_text(metadata)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    process = run_funnel("sweep", completed_sweep.spec_path, "--out", directory, status=1)
    assert "MLflow is not up to date" in process.stderr

    monkeypatch.setenv("MLFLOW_TRACKING_URI", ui_server.url.partition("/#")[0])
    api.sweep(completed_sweep.spec_path, directory)
    urls = synchronize_sweep(SweepState.open(directory), DriverStatus())
    assert len(MlflowClient(ui_server.url.partition("/#")[0]).search_runs([urls.experiment_id])) == 5
