"""Kills a sweep's driver or workers repeatedly at random times, and checks that no finished work is lost or repeated.

python benchmarks/soak.py [--kills 50] [--seed 0]
"""

import argparse
import json
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from subprocesses import FUNNEL

from funnel.data.loader import load_dataset
from funnel.models.device import CPU
from funnel.sweep.state import paths
from funnel.sweep.state.repository import SweepState
from funnel.sweep.tracking.store import TrackingStore
from funnel.training.task import run_task
from funnel.training.trainer import Trainer

SPEC = {
    "model": {"width": 16},
    "training": {"steps": 100, "pretrain_steps": 200, "eves": 1},
    "audit": {"attackers": ["dense"], "steps": 20, "classifier_steps": 8},
    "search": {"w": {"low": 0.01, "high": 1, "log": True}},
    "include": [{"steps": 2500}],  # long enough to resume from a checkpoint
}
KILL_WORKER, KILL_ALL = "SIGKILL to a worker", "SIGKILL to all processes"
FAULT_WEIGHTS = {"SIGKILL to the driver": 3, KILL_ALL: 2, "SIGTERM": 1, "Ctrl-C": 1, KILL_WORKER: 5}
RESULT_PATTERN = "trials/*/result.json"
RECORD_PATTERNS = (RESULT_PATTERN, "trials/*/audit-*.json", "trials/*/trial.json")
TEMPORARY_FILE_PATTERNS = ("checkpoint.bin", "*.checkpoint", "*.partial")
PENDING_TRIAL_COUNT = 5  # at each launch
MAX_DELAY_SECONDS = 22


def get_record_mtimes(directory: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for pattern in RECORD_PATTERNS for path in directory.glob(pattern)}


def list_descendants(driver: subprocess.Popen) -> list[psutil.Process]:
    return psutil.Process(driver.pid).children(recursive=True)


def list_workers(driver: subprocess.Popen) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [process for process in list_descendants(driver) if process.name().startswith("ray::Implicit")]
    return []


def wait_for_worker(driver: subprocess.Popen) -> None:
    while driver.poll() is None and not list_workers(driver):
        time.sleep(0.2)


def inject_fault(fault: str, driver: subprocess.Popen, rng: random.Random) -> bool:
    """Send the signal of `fault`, and return whether its target process was running."""
    if driver.poll() is not None:
        return False
    if fault == KILL_WORKER:
        if workers := list_workers(driver):
            rng.choice(workers).kill()
        return bool(workers)
    descendants = list_descendants(driver)
    if fault == "Ctrl-C":
        os.killpg(driver.pid, signal.SIGINT)
    else:
        driver.send_signal(signal.SIGTERM if fault == "SIGTERM" else signal.SIGKILL)
    if fault == KILL_ALL:
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    driver.wait(120)
    _, remaining = psutil.wait_procs(descendants, 30)
    orphans = [process.cmdline() for process in remaining if process.status() != psutil.STATUS_ZOMBIE]
    assert not orphans, f"these processes are still running after {fault}: {orphans}"
    return True


def verify_sweep(directory: Path, trial_count: int) -> None:
    """Check the sweep's trials and MLflow runs, and that four trials' weights equal those of uninterrupted training."""
    from mlflow import MlflowClient  # after `funnel.sweep.tracking` has set MLflow's environment defaults

    state = SweepState.open(directory)
    assert [trial_state.is_trained for trial_state in state.trials.values()] == [True] * trial_count
    temporary_files = [path for pattern in TEMPORARY_FILE_PATTERNS for path in directory.rglob(pattern)]
    assert not temporary_files, f"these temporary files remain: {temporary_files}"
    client = MlflowClient(TrackingStore.from_state(state).uri)
    experiment_ids = [experiment.experiment_id for experiment in client.search_experiments()]
    assert len(client.search_runs(experiment_ids)) == trial_count + 1  # the sweep has a run too
    torch.set_num_threads(1)
    dataset = load_dataset(state.spec.data)
    for number in {0, 1, 2, trial_count - 1}:
        trial = state.trials[number].trial
        initial_weights = state.storage.read(paths.get_weights_key(trial.start)) if trial.start else None
        expected = run_task(Trainer(trial.recipe, dataset, CPU, initial_weights)).serialize_weights()
        assert state.storage.read(paths.get_trial_weights_key(number)) == expected, f"trial {number}'s weights differ"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, root = random.Random(args.seed), Path(tempfile.mkdtemp(prefix="soak"))
    spec_path, directory = root / "spec.yaml", root / "sweep"
    spec_path.write_text(json.dumps(SPEC))
    fault_counts, record_mtimes, driver, trial_count = Counter(), {}, None, 0
    print(f"The sweep and its log are in {root}", flush=True)

    def launch_driver() -> subprocess.Popen:
        command = [FUNNEL, "sweep", spec_path, "--out", directory, "--trials", str(trial_count)]
        with (root / "log").open("a") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)

    def verify_records() -> None:
        assert record_mtimes.items() <= get_record_mtimes(directory).items(), "a record was deleted or rewritten"

    while fault_counts.total() < args.kills:
        if driver is None or driver.poll() is not None:
            trial_count = max(trial_count, len(list(directory.glob(RESULT_PATTERN))) + PENDING_TRIAL_COUNT)
            driver = launch_driver()
        (fault,) = rng.choices(list(FAULT_WEIGHTS), list(FAULT_WEIGHTS.values()))
        # Start-up takes most of a short run, so most delays begin only when a worker is running.
        if fault == KILL_WORKER or rng.random() >= 0.4:
            wait_for_worker(driver)
        with suppress(subprocess.TimeoutExpired):
            driver.wait(rng.uniform(0, MAX_DELAY_SECONDS) * rng.random() ** 0.5)
        if inject_fault(fault, driver, rng):
            fault_counts[fault] += 1
            print(f"{fault_counts.total()}: {fault}, with {len(record_mtimes)} records written", flush=True)
        else:
            assert driver.poll() in (None, 0), f"the driver exited with status {driver.returncode} without a fault"
        verify_records()
        record_mtimes = get_record_mtimes(directory)

    driver.wait()
    assert launch_driver().wait() == 0
    verify_records()
    verify_sweep(directory, trial_count)
    print(f"All {trial_count} trials are complete, after {dict(fault_counts)}")


if __name__ == "__main__":
    main()
