"""Small specs, and functions that run the `funnel` command and observe its processes."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
FUNNEL = str(Path(sys.executable).with_name("funnel"))
HTML_NAME, FORMULA_NAME = "<b>x</b>", "=1+1"  # names that a browser or a spreadsheet would interpret

TINY_SPEC = {
    "data": {"source": "digits", "secret": "tint"},
    "model": {"width": 16},
    "training": {"steps": 30, "pretrain_steps": 60, "eves": 1},
    "audit": {"attackers": ["dense"], "steps": 20, "classifier_steps": 8},
    "search": {"w": {"low": 0.01, "high": 1, "log": True}},
    "trials": 3,
}
SWEEP_SPEC = TINY_SPEC | {
    "threats": {HTML_NAME: {"eve_snr_db": 5}, FORMULA_NAME: {"eve_snr_db": 5, "eves": 2, "colluding": True}},
    "objective": HTML_NAME,
    "training": {"steps": 100, "pretrain_steps": 300, "eves": 1, "eve_learning_rate": 3e-3},
    "include": [{"w": 1}],
    "trials": 4,
}


def write_spec(directory, spec):
    (path := directory / "spec.yaml").write_text(json.dumps(spec))
    return path


def run_funnel(*arguments, status=0, **options):
    """Run the command, assert that it exits with `status` and prints no traceback, and return its process."""
    process = subprocess.run(
        [FUNNEL, *map(str, arguments)], capture_output=True, text=True, timeout=900, check=False, **options
    )
    assert process.returncode == status, process.stderr
    assert "Traceback" not in process.stderr
    return process


def start_funnel(*arguments, **options):
    """Start the command in the background, with an environment variable that identifies all its descendants."""
    run_id = uuid.uuid4().hex
    environment = options.pop("env", os.environ) | {"FUNNEL_TEST_RUN_ID": run_id, "SPT_NOENV": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([FUNNEL, *map(str, arguments)], env=environment, **pipes | options)
    process.run_id = run_id
    return process


def list_surviving_processes(process):
    """Return the live processes that descend from `process`, which `start_funnel` started, including orphans."""
    return [
        other
        for other in psutil.process_iter(["environ", "status"])
        if (other.info["environ"] or {}).get("FUNNEL_TEST_RUN_ID") == process.run_id
        and other.info["status"] != "zombie"
    ]


def kill_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def wait_until(condition, timeout=300):
    """Return the first true value of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(0.1)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def fetch_url(url, headers=None):
    """Return the body of the response, or None if the request fails."""
    request = urllib.request.Request(url, headers=headers or {})
    with suppress(OSError), urllib.request.urlopen(request, timeout=5) as response:
        return response.read()


def list_mlflow_runs(directory):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{directory}/mlflow.db")
    return client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
