"""Real confirmation audits, and metrics whose weights, code or programs have changed since they were measured."""

import errno
import json
import shutil
import sys

import pytest
from fake_workers import acquire_all_jobs
from support import HTML_NAME, TINY_SPEC

from funnel.audit.auditor import LeakageAuditor
from funnel.models.device import CPU
from funnel.sweep import api
from funnel.sweep.cli import main
from funnel.sweep.execution.context import JobContext
from funnel.sweep.execution.job_runner import JobRunner
from funnel.sweep.scheduling.dispatcher import Dispatcher
from funnel.sweep.spec.loader import load_spec
from funnel.sweep.state.repository import SweepState
from funnel.sweep.state.session import open_session
from funnel.sweep.storage.local import LocalStorage
from funnel.sweep.workflows.preflight import prepare_inputs, summarize_dataset
from funnel.training.task import run_steps

CUSTOM_ENCODER = """
from torch import nn
from limits_gain import GAIN

class Encoder(nn.Linear):
    def __init__(self, image_shape, streams, values):
        super().__init__(768, values)

    def forward(self, images):
        return super().forward(GAIN * images.flatten(1))
"""


@pytest.fixture
def directory(completed_sweep, tmp_path):
    return shutil.copytree(completed_sweep.directory, tmp_path / "sweep", ignore=shutil.ignore_patterns("ml*"))


def run_jobs_in_process(spec_source, directory):
    """Do what a sweep does, without Ray and MLflow."""
    spec, dataset, _ = prepare_inputs(load_spec(spec_source))
    with open_session(LocalStorage(directory), spec, summarize_dataset(dataset, spec)) as state:
        while jobs := acquire_all_jobs(Dispatcher(state)):
            for job in jobs:
                run_steps(JobRunner(JobContext(state.storage, state.metadata, 0), dataset, CPU).iterate_job(job))
            state.refresh()


@pytest.fixture
def unproven_directory(directory, monkeypatch):
    """The sweep, without the upper bounds that could make a confirmation unnecessary."""
    for path in directory.glob("trials/*/audit-*.json"):
        record = json.loads(path.read_bytes())
        record["audit"]["upper_bounds"] = {}
        path.write_text(json.dumps(record))
    monkeypatch.setattr("funnel.audit.auditor.compute_upper_bounds", lambda *arguments: [{}])
    return directory


def test_confirmation_resumes_beside_a_driver_and_is_stored(
    unproven_directory, short_confirmation, monkeypatch, capsys, tmp_path
):
    directory, options = unproven_directory, {"trial": 1, "threat": HTML_NAME, "max_leakage": 1.9}
    monkeypatch.setattr("funnel.training.checkpoint.INTERVAL_SECONDS", 0)
    steps, run_step = [], LeakageAuditor.step

    def record_step(auditor):
        if len(steps) == 5:
            steps.append("interrupted")
            raise KeyboardInterrupt
        steps.append((auditor.confirmation_round, bool(auditor.initial_weights)))
        run_step(auditor)
        if len(steps) > 5:
            monkeypatch.setattr("funnel.training.checkpoint.INTERVAL_SECONDS", 1000)

    monkeypatch.setattr(LeakageAuditor, "step", record_step)
    with pytest.raises(KeyboardInterrupt):
        api.pick(directory, **options)
    with LocalStorage(directory).lock():
        row = api.pick(directory, **options)
    assert (steps.count((1, False)), steps.count((2, True))) == (7 + 20, 40)  # 7 steps train the reconstructor
    assert "confirming trial 1" in capsys.readouterr().err
    state = SweepState.open(directory)
    assert [audit.confirmation_round for audit in state.trials[1].list_audits(state.spec.audit)][-2:] == [1, 2]
    assert not list(directory.rglob("*.checkpoint"))

    steps.clear()
    assert api.pick(directory, **options, export=tmp_path / "bundle") == row
    assert not steps
    card = (tmp_path / "bundle/README.md").read_text()
    assert "Limits requested: at most 1.9 bits" in card
    assert "| bits | upper bound |" in card
    assert "| converged |" in card


@pytest.mark.parametrize("problem", ["no data", "read-only"])
def test_confirmation_that_cannot_run_here_prints_the_command(
    unproven_directory, problem, monkeypatch, capsys, tmp_path
):
    directory = unproven_directory
    if problem == "no data":
        monkeypatch.setenv("FUNNEL_CACHE", str(tmp_path / "empty"))
        path = directory / "sweep.json"
        path.write_text(path.read_text().replace('"digits"', '"/missing/data.npz"'))
    else:

        def fail_write(*arguments):
            raise OSError(errno.EROFS, "Read-only file system")

        monkeypatch.setattr(LocalStorage, "write", fail_write)
    assert main(["pick", str(directory), "--trial", "1", "--threat", HTML_NAME, "--max-leakage", "1.9"]) == 1
    assert f"--out {directory} --audit-trial 1" in capsys.readouterr().err


def test_trial_that_replaces_a_deleted_one_inherits_none_of_its_files(directory, completed_sweep):
    (directory / "trials/0003/trial.json").unlink()
    run_jobs_in_process(completed_sweep.spec_path, directory)
    trials = SweepState.open(directory).trials
    assert sorted(trials) == [0, 1, 2, 4]
    assert {record.weights_digest for record in trials[4].audits.values()} == {trials[4].result.weights_digest}


def test_retrained_trial_is_audited_again(directory, completed_sweep):
    (directory / "trials/0001/result.json").unlink()
    trial_path = directory / "trials/0001/trial.json"
    trial_path.write_text(trial_path.read_text().replace('"w": 1.0', '"w": 0.0'))
    before = next(row for row in api.front(completed_sweep.directory, all_trials=True) if row.trial == 1)
    run_jobs_in_process(completed_sweep.spec_path, directory)
    after = next(row for row in api.front(directory, all_trials=True) if row.trial == 1)
    assert after.leakage_bits > before.leakage_bits + 0.3


def test_trial_with_replaced_weights_is_not_reported_picked_or_resumed(directory, completed_sweep):
    shutil.copy(directory / "trials/0000/weights.safetensors", directory / "trials/0001")
    assert {row.trial for row in api.front(directory, all_trials=True)} == {0, 2, 3}
    for call in (lambda: api.pick(directory, trial=1), lambda: api.sweep(completed_sweep.spec_path, directory)):
        with pytest.raises(api.FunnelError, match=r"trials/0001/weights\.safetensors has changed"):
            call()


def test_edit_of_a_custom_encoder_or_of_its_import_invalidates_its_metrics(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    files = {"limits_nets": CUSTOM_ENCODER, "limits_gain": "GAIN = 1\n", "limits_unrelated": ""}
    for name, source in files.items():
        (tmp_path / f"{name}.py").write_text(source)
    spec = TINY_SPEC | {"model": {"width": 16, "encoder": f"{tmp_path}/limits_nets.py:Encoder"}, "trials": 1}
    run_jobs_in_process(spec, directory := tmp_path / "sweep")
    (tmp_path / "limits_unrelated.py").write_text("EDITED = True")
    api.pick(directory, export=tmp_path / "bundle", trust=True)

    for name in ("limits_gain", "limits_nets"):
        (tmp_path / f"{name}.py").write_text(files[name].replace("GAIN = 1", "GAIN = 2").replace("GAIN *", "GAIN +"))
        assert api.front(directory) == []
        with pytest.raises(api.FunnelError, match=f"module or file {name} has changed"):
            api.pick(directory, export=tmp_path / "other", trust=True)
        with pytest.raises(api.InputError, match=f"module or file {name} has changed"):
            api.audit(tmp_path / "bundle", spec)
        (tmp_path / f"{name}.py").write_text(files[name])
    assert len(api.front(directory)) == 1
