"""Sweeps under signals, killed processes, a time limit and network isolation."""

import os
import re
import shutil
import signal
import subprocess
import time

import psutil
import pytest
import torch
from support import (
    FUNNEL,
    TINY_SPEC,
    list_mlflow_runs,
    list_surviving_processes,
    run_funnel,
    start_funnel,
    wait_until,
    write_spec,
)

from funnel.data.loader import load_dataset
from funnel.sweep import api
from funnel.sweep.state.repository import SweepState
from funnel.training.task import run_task
from funnel.training.trainer import Trainer


def get_result_mtimes(directory):
    return {path: path.stat().st_mtime_ns for path in directory.glob("trials/*/result.json")}


def wait_for_new_result(directory):
    original_mtimes = get_result_mtimes(directory)
    wait_until(lambda: get_result_mtimes(directory) != original_mtimes)


def test_sweep_resumes_after_signals_a_killed_worker_and_corrupt_checkpoints(tmp_path):
    spec, directory = write_spec(tmp_path, TINY_SPEC | {"trials": 8}), tmp_path / "sweep"
    result_mtimes = {}
    for signal_number, status in [(signal.SIGINT, 130), (signal.SIGKILL, -9)]:  # test_ui.py sends SIGTERM
        driver = start_funnel("sweep", spec, "--out", directory, start_new_session=True)
        wait_for_new_result(directory)
        if signal_number == signal.SIGINT:
            os.killpg(driver.pid, signal_number)  # as a terminal does
        else:
            driver.send_signal(signal_number)
        _, stderr = driver.communicate(timeout=60)
        assert driver.returncode == status
        assert "Traceback" not in stderr
        wait_until(lambda: not list_surviving_processes(driver), 20 if signal_number == signal.SIGKILL else 0)  # noqa: B023
        assert result_mtimes.items() <= get_result_mtimes(directory).items()
        result_mtimes = get_result_mtimes(directory)
    assert "its driver was killed" in run_funnel("status", directory).stdout

    for trial_directory in directory.glob("trials/*"):
        (trial_directory / "checkpoint.bin").write_bytes(b"corrupt")
    driver = start_funnel("sweep", spec, "--out", directory)
    wait_for_new_result(directory)
    next(p for p in psutil.Process(driver.pid).children(recursive=True) if p.name().startswith("ray::Implicit")).kill()
    _, stderr = driver.communicate(timeout=900)
    assert driver.returncode == 0, stderr

    state = SweepState.open(directory)
    assert result_mtimes.items() <= get_result_mtimes(directory).items()
    assert [trial_state.is_trained for trial_state in state.trials.values()] == [True] * 8
    assert len(list_mlflow_runs(directory)) == 9
    assert not [*directory.rglob("checkpoint.bin"), *directory.rglob("*.partial")]
    trial = state.trials[7].trial
    initial_weights = (directory / trial.start / "weights.safetensors").read_bytes()
    retrained = run_task(Trainer(trial.recipe, load_dataset(state.spec.data), torch.device("cpu"), initial_weights))
    assert retrained.serialize_weights() == (directory / "trials/0007/weights.safetensors").read_bytes()


def test_time_limit_stops_the_sweep_and_all_its_processes(tmp_path):
    spec = write_spec(tmp_path, TINY_SPEC | {"training": {"pretrain_steps": 10**7}})
    started_at, driver = time.monotonic(), start_funnel("sweep", spec, "--time-limit", "15s", cwd=tmp_path)
    stdout, stderr = driver.communicate(timeout=120)
    assert driver.returncode == 0
    assert time.monotonic() - started_at >= 15
    assert "No trial has had the full audit yet" in stdout
    assert "unfinished" in stderr
    assert not list_surviving_processes(driver)


@pytest.mark.skipif(not (shutil.which("ip") and shutil.which("strace")), reason="needs iproute2 and strace")
def test_local_sweep_binds_and_connects_only_to_loopback(tmp_path):
    """The sweep runs in an isolated network namespace that has a non-loopback address and a default route."""
    setup_script = """ip link set lo up; ip link add veth0 type veth peer name veth1
        ip address add 198.51.100.2/24 dev veth0; ip link set veth0 up; ip link set veth1 up
        ip route add default via 198.51.100.1; exec "$@" """
    unshare_command = ["unshare", "--net", "--map-root-user", "sh", "-ec", setup_script, "-"]
    if subprocess.run([*unshare_command, "true"], check=False).returncode:
        pytest.skip("this machine allows no network namespace")
    strace_command = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect", "-o", tmp_path / "calls"]
    spec = write_spec(tmp_path, TINY_SPEC | {"trials": 1})
    subprocess.run([*unshare_command, *strace_command, FUNNEL, "sweep", spec], cwd=tmp_path, check=True, timeout=900)
    calls = re.findall(r'(bind|connect)\(.*?sin6?_port=htons\((\d+)\).*?"(.*?)"', (tmp_path / "calls").read_text())
    assert len(calls) > 10
    assert [call for call in calls if call[2] not in ("127.0.0.1", "::1", "::ffff:127.0.0.1")] == []
    assert api.front(tmp_path / "runs/spec")
