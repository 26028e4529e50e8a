"""A real Ray cluster of two nodes with fake GPUs and no shared directory, and moto's S3 server."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from support import (
    FUNNEL,
    TINY_SPEC,
    fetch_url,
    find_free_port,
    kill_process_tree,
    list_mlflow_runs,
    run_funnel,
    start_funnel,
    wait_until,
    write_spec,
)

from funnel.core.errors import InputError
from funnel.sweep import api
from funnel.sweep.state.driver_status import DriverStatus
from funnel.sweep.state.repository import SweepState
from funnel.sweep.storage import open_storage
from funnel.sweep.tracking.store import TrackingStore
from funnel.sweep.tracking.sync import synchronize_sweep

RAY = str(Path(sys.executable).with_name("ray"))
TOKEN = secrets.token_hex(32)
AWS_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
HEAD_IP, SECOND_IP, LATE_IP = "127.0.0.2", "127.0.0.3", "127.0.0.4"  # Ray would replace 127.0.0.1 with a public one
CUSTOM_DECODER_SOURCE = """
from torch import nn
from helper import WIDTH

class Decoder(nn.Sequential):
    def __init__(self, image_shape, values, depth, notes):
        open(notes).close()
        hidden = [nn.Linear(WIDTH, WIDTH) for _ in range(depth)]
        super().__init__(nn.Linear(values, WIDTH), *hidden, nn.Linear(WIDTH, 768), nn.Unflatten(1, image_shape))
"""
FAULTY_DECODER_SOURCE = """
import os, time
from pathlib import Path
import torch
from funnel.sweep.execution import failures

CONTROL = Path({control_directory!r})
has_cuda_error = False

class Decoder(torch.nn.Sequential):
    def __init__(self, image_shape, values, fails=False):
        super().__init__(torch.nn.Linear(values, 768), torch.nn.Unflatten(1, image_shape))
        self.fails = fails

    def forward(self, values):
        if os.environ.get("CUDA_VISIBLE_DEVICES") == "":  # only in a worker, which must not see its node's GPU
            inject_fault(self.fails)
        return super().forward(values)

def consume(name):
    try:
        return (CONTROL / name).unlink() is None
    except FileNotFoundError:
        return False

def inject_fault(fails):
    global has_cuda_error
    while (CONTROL / "hold").exists():
        time.sleep(0.1)
    if has_cuda_error := has_cuda_error or consume("cuda_error"):
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")
    if consume("neighbor"):
        failures.measure_foreign_memory_fraction = lambda device: 0.9
        raise torch.OutOfMemoryError
    if fails and (CONTROL / "bug").exists():
        print("looking up the gain")
        raise KeyError("gain")
"""


class Cluster(NamedTuple):
    address: str
    dashboard_url: str
    root: Path
    second_node: subprocess.Popen
    start_node: Callable


def query_dashboard(url):
    """Return the items that the state API lists at `url`, or none if it is unavailable."""
    response = fetch_url(url, {"Authorization": f"Bearer {TOKEN}"})
    return json.loads(response)["data"]["result"]["result"] if response else []


@pytest.fixture(scope="module")
def cluster(s3_server):
    """Each node has its own home, cache and temporary directory. The second cannot see the directory `private`."""
    if subprocess.run(["unshare", "--mount", "--map-root-user", "true"], check=False).returncode:
        pytest.skip("this machine allows no mount namespace")
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", TOKEN)
        (private := root / "private").mkdir()
        port, dashboard_port = find_free_port(), find_free_port()
        dashboard_url = f"http://127.0.0.1:{dashboard_port}"

        def start_node(name, *options, wrapper=(), omitted_variables=()):
            (home := root / name).mkdir()
            (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")  # disables cloud metadata queries
            environment = os.environ | {
                "HOME": str(home),
                "FUNNEL_CACHE": str(home / "cache"),
                "PATH": f"{Path(RAY).parent}:{os.environ['PATH']}",
            }
            environment = {key: value for key, value in environment.items() if key not in omitted_variables}
            common_options = [
                "--block",
                "--num-cpus=1",
                "--num-gpus=1",
                f"--temp-dir={home}",
                "--object-store-memory=100000000",
            ]
            port_options = [
                f"--{name}-port={find_free_port()}" for name in ("dashboard-agent-listen", "metrics-export")
            ]
            process = subprocess.Popen(
                [*wrapper, RAY, "start", *common_options, *port_options, *options],
                env=environment,
                cwd=home,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            stack.callback(kill_process_tree, process)
            return process

        def count_live_nodes():
            return sum(node["state"] == "ALIVE" for node in query_dashboard(f"{dashboard_url}/api/v0/nodes"))

        start_node(
            "head",
            "--head",
            f"--node-ip-address={HEAD_IP}",
            f"--port={port}",
            f"--dashboard-port={dashboard_port}",
            f"--ray-client-server-port={find_free_port()}",
        )
        wait_until(count_live_nodes, 120)
        mount_script = f'mount -t tmpfs none {private}; exec "$@"'
        unshare_command = ["unshare", "--mount", "--map-root-user", "sh", "-ec", mount_script, "-"]
        second_node = start_node(
            "second", f"--address={HEAD_IP}:{port}", f"--node-ip-address={SECOND_IP}", wrapper=unshare_command
        )
        wait_until(lambda: count_live_nodes() == 2, 120)
        yield Cluster(f"{HEAD_IP}:{port}", dashboard_url, root, second_node, start_node)


def test_directory_that_a_node_cannot_access_is_rejected_before_training(cluster, tmp_path):
    out = cluster.root / "private/sweep"
    process = run_funnel("sweep", write_spec(tmp_path, TINY_SPEC), "--address", cluster.address, "--out", out, status=2)
    assert "cannot access the sweep directory" in process.stderr
    assert not list(out.rglob("*.safetensors"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPUs must be fake")
def test_gpus_that_pytorch_cannot_use_are_reported_and_fail_no_trial(cluster, tmp_path):
    out, spec = "s3://sweeps/runs/gpu", write_spec(tmp_path, TINY_SPEC)
    process = run_funnel("sweep", spec, "--address", cluster.address, "--out", out, status=1)
    assert all(f"({ip}) cannot run jobs: PyTorch" in process.stderr for ip in (HEAD_IP, SECOND_IP))
    groups = query_dashboard(f"{cluster.dashboard_url}/api/v0/placement_groups?detail=1")
    assert {group["bundles"][0]["unit_resources"]["GPU"] for group in groups} == {0.25}
    status = api.status(out)
    assert (status.state, status.trials["failed"]) == ("failed", 0)


def test_faults_of_the_environment_fail_no_trial_and_status_and_logs_show_what_happened(cluster, tmp_path):
    out, control = "s3://sweeps/runs/faults", tmp_path / "control"
    control.mkdir()
    for name in ("hold", "cuda_error", "neighbor", "bug"):
        (control / name).touch()
    (tmp_path / "faulty.py").write_text(FAULTY_DECODER_SOURCE.format(control_directory=str(control)))
    settings = {
        "model": {"width": 8, "decoder": {"kind": "faulty.py:Decoder", "args": {"fails": False}}},
        "include": [{"w": 1}, {"model.decoder.args.fails": True}],
        "training": TINY_SPEC["training"] | {"pretrain_steps": 0},
        "resources": {"gpus_per_trial": 0},
    }
    command = ["sweep", write_spec(tmp_path, TINY_SPEC | settings), "--address", cluster.address, "--out", out]
    # Tune would pass credentials in the driver's environment variables on to every worker.
    (tmp_path / "credentials").write_text("[default]\naws_access_key_id = test\naws_secret_access_key = test\n")
    environment = {name: value for name, value in os.environ.items() if name not in AWS_KEY_VARIABLES}
    driver = start_funnel(*command, env=environment | {"AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials")})

    def get_status(is_expected):
        assert driver.poll() is None, driver.stderr.read()
        with suppress(InputError):
            return is_expected(status := api.status(out)) and status

    status = wait_until(lambda: get_status(lambda status: status.trials["running"] == 2))
    assert (status.state, status.driver_alive, status.trials["pending"]) == ("running", True, 1)
    assert sorted(job.node.rpartition(" ")[2] for job in status.jobs) == [f"({HEAD_IP})", f"({SECOND_IP})"]
    late_node = cluster.start_node(
        "late", f"--address={cluster.address}", f"--node-ip-address={LATE_IP}", omitted_variables=AWS_KEY_VARIABLES
    )
    (problem,) = wait_until(lambda: get_status(lambda status: status.problems)).problems
    assert f"({LATE_IP}) cannot run jobs" in problem
    assert "credentials" in problem

    (control / "hold").unlink()
    _, stderr = driver.communicate(timeout=900)
    assert driver.returncode == 0, stderr
    kill_process_tree(late_node)
    assert "trials: 2 trained, 1 failed" in run_funnel("status", out).stdout
    assert [path.name for path in control.iterdir()] == ["bug"]
    log = run_funnel("logs", out, "--trial", 2).stdout
    assert all(text in log for text in ("looking up the gain", "in inject_fault", "Trial 2 failed: KeyError: 'gain'"))

    (control / "bug").unlink()
    open_storage(out).delete("trials/0001/weights.safetensors")
    run_funnel(*command, "--retry-failed")
    status = json.loads(run_funnel("status", out, "--format", "json").stdout)
    assert (status["state"], status["trials"]["trained"], status["problems"]) == ("finished", 3, [])
    assert status["audits"]["quick"] + status["audits"]["full"] == 3
    assert "trials/0001/weights.safetensors" in SweepState.open(out).keys


def test_sweep_survives_node_loss_and_storage_outage_and_a_ray_job_extends_it(cluster, s3_server, tmp_path):
    private, out = cluster.root / "private", "s3://sweeps/runs/one"
    (private / "helper.py").write_text("WIDTH = 32")
    (private / "notes.txt").write_text("a file that only the head has")
    (private / "custom.py").write_text(CUSTOM_DECODER_SOURCE)
    np.save(private / "gains.npy", np.random.default_rng(0).normal(size=(500, 8)).view(complex))
    custom_settings = {
        "link": {"channel": {"kind": "measured", "gains": "gains.npy", "antenna_axis": 1}},
        "model": {"decoder": {"kind": "custom.py:Decoder", "args": {"depth": 0, "notes": "notes.txt"}}},
        "search": TINY_SPEC["search"] | {"model.decoder.args.depth": {"low": 0, "high": 1}},
        "trials": 6,
        "resources": {"gpus_per_trial": 0, "jobs_per_worker": 2},
    }
    spec = write_spec(private, TINY_SPEC | custom_settings)
    driver = start_funnel("sweep", spec, "--address", cluster.address, "--out", out)

    def has_started_on_both_nodes():
        assert driver.poll() is None, driver.stderr.read()
        with suppress(InputError):
            trained_count = sum(trial_state.is_trained for trial_state in SweepState.open(out).trials.values())
            return trained_count >= 2 and list(cluster.root.glob("second/cache/code/*/helper.py"))

    wait_until(has_started_on_both_nodes)
    groups = query_dashboard(f"{cluster.dashboard_url}/api/v0/placement_groups?detail=1")
    # There are more workers than slots, so that an autoscaler would add nodes.
    assert sum(group["state"] != "REMOVED" for group in groups) > 2
    s3_server.send_signal(signal.SIGSTOP)
    kill_process_tree(cluster.second_node)
    with suppress(subprocess.TimeoutExpired):
        driver.wait(3)
    s3_server.send_signal(signal.SIGCONT)
    _, stderr = driver.communicate(timeout=900)
    assert driver.returncode == 0, stderr
    original_trials = SweepState.open(out).trials
    assert [trial_state.is_trained for trial_state in original_trials.values()] == [True] * 6

    submit_command = [RAY, "job", "submit", "--address", cluster.dashboard_url, "--working-dir", private, "--"]
    process = subprocess.run(
        [*submit_command, FUNNEL, "sweep", "spec.yaml", "--out", out, "--trials", "7"],
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert process.returncode == 0, process.stdout

    state = SweepState.open(out)  # as from another machine
    for number, trial_state in original_trials.items():
        assert state.trials[number].result == trial_state.result
    assert len(json.loads(run_funnel("front", out, "--all", "--format", "json").stdout)) == 7
    assert "--trust" in run_funnel("pick", out, "--export", tmp_path / "bundle", status=2).stderr
    synchronize_sweep(state, DriverStatus())
    assert len(list_mlflow_runs(TrackingStore.from_state(state).directory)) == 8
