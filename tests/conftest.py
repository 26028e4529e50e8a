import gc
import os
import pickle
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from filelock import FileLock
from hypothesis import settings
from support import SWEEP_SPEC, fetch_url, find_free_port, kill_process_tree, run_funnel, wait_until, write_spec

# These two set the environment defaults of Ray and MLflow, which some tests import directly.
import funnel.sweep.execution
import funnel.sweep.tracking  # noqa: F401
from funnel.audit.settings import AttackerSettings, AuditSettings
from funnel.data.loader import load_dataset
from funnel.data.settings import DataSettings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
    os.environ.pop(name, None)
torch.set_num_threads(1)
gc.set_threshold(100_000)  # as the command does


class CompletedSweep(NamedTuple):
    directory: Path
    spec_path: Path
    process: subprocess.CompletedProcess


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    os.environ["FUNNEL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def digits(session_cache):
    return load_dataset(DataSettings(secret="tint"))


@pytest.fixture
def short_confirmation(monkeypatch):
    """Lowers the minimum budget of a confirmation in this process, and returns it."""
    minimum = AuditSettings(attackers=(AttackerSettings(kind="reconstructor"),), steps=16, classifier_steps=8)
    monkeypatch.setattr("funnel.audit.settings.DEFAULT_AUDIT", minimum)
    return minimum


@pytest.fixture(scope="session")
def completed_sweep(tmp_path_factory, session_cache, worker_id):
    """This process's copy of a small real sweep of `SWEEP_SPEC`. A test that changes it must work on another copy."""
    base_directory = tmp_path_factory.getbasetemp()
    original = (base_directory if worker_id == "master" else base_directory.parent) / "original"
    with FileLock(original.with_suffix(".lock")):
        if not (process_path := original / "process.pickle").exists():
            original.mkdir(exist_ok=True)
            process = run_funnel("sweep", write_spec(original, SWEEP_SPEC), "--out", original / "sweep")
            process_path.write_bytes(pickle.dumps(process))
    parent_directory = shutil.copytree(original, base_directory / "completed_sweep")
    process = pickle.loads(process_path.read_bytes())
    return CompletedSweep(parent_directory / "sweep", parent_directory / "spec.yaml", process)


@pytest.fixture(scope="session")
def run_without_funnel():
    """A function that runs Python code in a process that cannot import Funnel or CompressAI, and returns its stdout."""

    def run_code(code, *arguments, cwd=None):
        block_imports = "import sys; sys.modules.update(funnel=None, compressai=None)\n"
        process = subprocess.run(
            [sys.executable, "-c", block_imports + code, *map(str, arguments)],
            capture_output=True,
            text=True,
            cwd=cwd,
            check=False,
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_code


@pytest.fixture(scope="module")
def browser_page():
    """A page of a laptop's size in Chromium, which can reach only loopback."""
    from playwright.sync_api import expect, sync_playwright

    if not (
        executable := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    ):
        pytest.skip("needs Chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=executable).new_page(viewport={"width": 1366, "height": 650})
        page.context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        yield page


@pytest.fixture(scope="module")
def s3_server():
    """The process of moto's S3 server, on loopback. It has the bucket `sweeps`, and lists 20 keys in a response."""
    from funnel.sweep.storage.s3 import _get_client

    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    server = subprocess.Popen(
        [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)],
        env=os.environ | {"MOTO_S3_DEFAULT_MAX_KEYS": "20"},
        stderr=subprocess.DEVNULL,
    )
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        stack.callback(kill_process_tree, server)
        stack.callback(_get_client.cache_clear)  # the cached client has this server's port
        patch.setenv("AWS_ENDPOINT_URL", url)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "test")
        wait_until(lambda: fetch_url(url) is not None)
        _get_client().create_bucket(Bucket="sweeps")
        yield server
