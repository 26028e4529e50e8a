"""Runs a worker in this process, on a copy of a real sweep from which the job's output has been deleted."""

import errno
import os
import shutil

import pytest
import torch
from fake_sweep import update_spec
from fake_workers import WORKER
from task_fixtures import clear_durations

from funnel.models.device import CPU
from funnel.sweep import api
from funnel.sweep.execution.context import JobContext
from funnel.sweep.execution.failures import classify_failure
from funnel.sweep.execution.job_runner import JobRunner
from funnel.sweep.execution.worker import Worker, count_fitting_jobs
from funnel.sweep.scheduling.jobs import AuditJob, TrainJob
from funnel.sweep.spec.model import Resources
from funnel.sweep.state import paths
from funnel.sweep.state.logs import MAX_LOG_LENGTH
from funnel.sweep.state.repository import SweepState
from funnel.sweep.storage.base import StorageAccessError
from funnel.training import checkpoint
from funnel.training.task import run_steps
from funnel.training.trainer import Trainer


@pytest.fixture
def directory(completed_sweep, tmp_path):
    return shutil.copytree(completed_sweep.directory, tmp_path / "sweep")


@pytest.fixture
def state(directory):
    return SweepState.open(directory)


@pytest.fixture
def pending_train_job(state):
    job = TrainJob(state.trials[1].trial)
    state.storage.delete(job.output_key)
    return job


def run_job(state, job, on_progress=None):
    context = JobContext(state.storage, state.metadata, clock_origin=0)
    run_steps(JobRunner(context, context.open_dataset(), CPU).iterate_job(job), on_progress)


def create_worker(state, jobs_per_worker=1):
    update_spec(state, resources=Resources(jobs_per_worker=jobs_per_worker))
    return Worker(WORKER, JobContext(state.storage, state.metadata, 0), lambda: None, False, 1)


@pytest.fixture(autouse=True)
def preserve_environment(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")


def test_worker_retries_writes_to_a_full_disk(directory, state, pending_train_job, monkeypatch):
    errors, real_fsync = [OSError(errno.ENOSPC, "No space left on device")] * 3, os.fsync

    def fsync_or_fail(descriptor):
        if errors:
            raise errors.pop()
        real_fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync_or_fail)
    run_job(state, pending_train_job)
    assert not errors
    assert SweepState.open(directory).trials[1].is_trained
    assert not list(directory.rglob("*.partial"))


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (KeyError("gain"), "job"),
        (torch.OutOfMemoryError(), "memory"),
        (StorageAccessError("expired credentials"), "environment"),
        (ModuleNotFoundError("einops"), "environment"),
    ],
)
def test_failure_is_classified_and_logged_with_bounded_output(state, pending_train_job, monkeypatch, error, kind):
    def print_and_raise(trainer):
        print("the first line", *range(100_000), "the last line")
        raise error

    monkeypatch.setattr(Trainer, "step", print_and_raise)
    report = create_worker(state).run_interval([pending_train_job])
    assert report.ended[pending_train_job.output_key].kind == kind
    log = api.logs(state.storage.local_path, 1)
    assert all(text in log for text in ("the first line", "the last line", "in print_and_raise", type(error).__name__))
    assert MAX_LOG_LENGTH <= len(log) < 1.1 * MAX_LOG_LENGTH
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ""


def test_out_of_memory_beside_another_process_is_contention(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1, 100))
    for reserved_bytes, kind in [(9, "contention"), (95, "memory")]:
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device, count=reserved_bytes: count)
        assert classify_failure(torch.OutOfMemoryError(), torch.device("cuda")).kind == kind


def test_jobs_are_added_while_twice_their_measured_memory_is_free():
    assert [count_fitting_jobs(*case) for case in [(0, 0, 0), (2, 2, 100), (8, 16, 13), (8, 16, 3)]] == [1, 2, 3, 0]


def test_interleaved_jobs_reach_their_separate_results_through_a_kill(directory, state, monkeypatch):
    trial_states = dict(state.trials)
    jobs = [TrainJob(trial_states[number].trial) for number in (1, 2)]
    jobs.append(audit_job := AuditJob(trial_states[0].trial, tuple(state.spec.wiretaps.values()), state.spec.audit))
    for key in [job.output_key for job in jobs] + [paths.get_trial_weights_key(number) for number in (1, 2)]:
        state.storage.delete(key)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "INTERVAL_SECONDS", 0)
        patch.setattr("funnel.sweep.execution.worker.REPORT_INTERVAL_SECONDS", 0)
        killed_worker = create_worker(state, 3)
        reports = [killed_worker.run_interval(new_jobs) for new_jobs in (jobs, [], [])]
    assert [0 < progress < 1 for progress in reports[-1].progress.values()] == [True] * 3

    worker = create_worker(state, 3)
    report = worker.run_interval(jobs)
    while report.progress:
        assert not any(report.ended.values())
        report = worker.run_interval([])
    actual = SweepState.open(directory).trials
    for number in (1, 2):
        assert actual[number].result.weights_digest == trial_states[number].result.weights_digest
    audits = (trials[0].audits[audit_job.output_key].audit for trials in (actual, trial_states))
    assert clear_durations([next(audits)]) == clear_durations([next(audits)])
    assert not list(directory.rglob("*checkpoint*"))


def test_worker_of_a_replaced_driver_writes_no_result(directory, state, pending_train_job):
    metadata = state.storage.read("sweep.json").replace(state.metadata.driver.encode(), b"a later driver")
    with pytest.raises(FileNotFoundError):
        run_job(state, pending_train_job, lambda progress: state.storage.write("sweep.json", metadata))
    assert SweepState.open(directory).trials[1].result is None
