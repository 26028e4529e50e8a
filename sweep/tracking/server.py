"""Serves a sweep's MLflow store on loopback, and keeps it synchronised with the sweep directory."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

import psutil
from mlflow.exceptions import MlflowException

from funnel.core.errors import FunnelError, InputError
from funnel.sweep.state.driver_status import read_driver_status
from funnel.sweep.state.repository import SweepState, read_metadata
from funnel.sweep.tracking.artifacts import EXPLORER_FILE
from funnel.sweep.tracking.databricks import get_workspace_url
from funnel.sweep.tracking.store import TrackingStore
from funnel.sweep.tracking.sync import synchronize_sweep

HOST = "127.0.0.1"
POLL_INTERVAL_SECONDS = 10
STARTUP_TIMEOUT_SECONDS = 300
INITIAL_TRIAL_COUNT = 24  # synchronised before the page opens; the others follow


def serve_sweep(state: SweepState, port: int | None, open_browser: bool, trust: bool) -> None:
    """Print the URL of the front explorer, and serve it until interrupted. With `trust`, custom classes may run."""
    store = TrackingStore.from_state(state)
    print("Starting MLflow ...", file=sys.stderr)
    with store.open_for_writing():
        pass  # this creates the database, which the server needs
    has_external_server = store.is_databricks or store.uri.startswith(("http://", "https://"))
    port = _find_free_port(port or 0)
    with nullcontext() if has_external_server else _run_server(store, port) as server:
        try:
            urls = synchronize_sweep(
                state, read_driver_status(state.storage), _list_trusted_classes(state, trust), INITIAL_TRIAL_COUNT
            )
        except MlflowException as error:
            raise FunnelError(f"MLflow cannot be updated: {error}") from error
        if server:
            _wait_for_server(server, port, store.uri)
        base_url = store.uri.rstrip("/") if has_external_server else f"http://{HOST}:{port}"
        url = f"{base_url}/{urls.get_artifact_url(urls.sweep_run_id, EXPLORER_FILE)}"
        if store.is_databricks:
            url = (
                f"{get_workspace_url(store.uri)}/ml/experiments/{urls.experiment_id}/runs/{urls.sweep_run_id}/artifacts"
            )
        print(url, flush=True)
        print("Reload the page to see new trials. Ctrl-C stops the server.", file=sys.stderr)
        if open_browser:
            webbrowser.open(url)
        synchronized = None
        while server is None or server.poll() is None:
            time.sleep(POLL_INTERVAL_SECONDS)
            with suppress(OSError, MlflowException):  # the storage or the store is unavailable; the next poll retries
                if (metadata := read_metadata(state.storage)) and metadata != state.metadata:
                    # A new driver may have deleted records.
                    state, synchronized = SweepState(state.storage, metadata).refresh().verify_digests(), None
                driver = read_driver_status(state.storage)
                if (driver.state, state.refresh().keys) != synchronized or driver.state == "running":
                    synchronize_sweep(state, driver, _list_trusted_classes(state, trust))
                    synchronized = driver.state, set(state.keys)
        raise FunnelError("the MLflow server has stopped")


def _list_trusted_classes(state: SweepState, trust: bool) -> set[str]:
    return {name for t in state.trials.values() for name in t.trial.recipe.link_classes} if trust else set()


def _find_free_port(port: int) -> int:
    """Return `port` if it is free, or any free port if it is 0."""
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise InputError(f"`port` {port}: {error}") from error


@contextmanager
def _run_server(store: TrackingStore, port: int) -> Iterator[subprocess.Popen[bytes]]:
    command = [
        *(sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"),
        *("--backend-store-uri", store.uri, "--no-serve-artifacts"),
        *("--default-artifact-root", str(store.artifact_uri or store.directory)),
    ]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with tempfile.TemporaryDirectory() as empty_directory:  # `python -m` imports from the working directory
        server = subprocess.Popen(
            command, cwd=empty_directory, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                    process.kill()
            server.wait()


def _wait_for_server(server: subprocess.Popen[bytes], port: int, store_uri: str) -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
            return
        time.sleep(0.2)
    raise FunnelError(
        f"the MLflow server did not start. To see why, run: mlflow server --backend-store-uri {store_uri}"
    )
