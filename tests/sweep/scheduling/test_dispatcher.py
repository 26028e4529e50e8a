from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
from fake_sweep import make_sweep_state
from fake_workers import WORKER, run_fake_workers, write_job_output

from funnel.sweep.scheduling import dispatcher as dispatcher_module
from funnel.sweep.scheduling.dispatcher import MAX_ATTEMPTS, RETRY_DELAY_SECONDS, Dispatcher
from funnel.sweep.scheduling.jobs import AuditJob
from funnel.sweep.scheduling.messages import JobFailure
from funnel.sweep.storage.base import STORAGE_TIMEOUT_SECONDS
from funnel.sweep.storage.local import LocalStorage


@pytest.fixture
def clock(monkeypatch):
    """The dispatcher's clock, which advances only when a test changes `now`."""
    fake_clock = SimpleNamespace(now=1000.0)
    fake_clock.monotonic = fake_clock.time = lambda: fake_clock.now
    monkeypatch.setattr(dispatcher_module, "time", fake_clock)
    return fake_clock


@contextmanager
def simulate_storage_outage():
    def raise_connection_error(*arguments):
        raise ConnectionError("simulated outage")

    with pytest.MonkeyPatch.context() as patch:
        for method in ("read", "write", "list_keys"):
            patch.setattr(LocalStorage, method, raise_connection_error)
        yield


def fail_next_job(dispatcher, kind, progress=0.0):
    job = dispatcher.acquire_job(WORKER)
    dispatcher.running_jobs[job.output_key].progress = progress
    dispatcher.release_job(job.output_key, JobFailure(kind, "simulated"))
    dispatcher.synchronize_state()
    return job


def test_trial_fails_only_after_repeated_crashes_with_no_progress_between_them(tmp_path):
    dispatcher = Dispatcher(state := make_sweep_state(tmp_path))
    for progress in [0.1, 0.2, 0.3, 0.4, 0.5, *[0.5] * (MAX_ATTEMPTS - 1)]:
        assert fail_next_job(dispatcher, "crash", progress).trial.number == 0
    assert state.trials[0].failure == "its worker crashed 4 times at 50% progress: simulated"
    assert dispatcher.acquire_job(WORKER) is None
    assert dispatcher.is_finished


@pytest.mark.parametrize("kind", ["environment", "contention"])
def test_persistent_fault_of_the_environment_halts_the_sweep_and_fails_no_trial(tmp_path, clock, kind):
    dispatcher = Dispatcher(state := make_sweep_state(tmp_path))
    for _ in range(MAX_ATTEMPTS):
        fail_next_job(dispatcher, kind)
        assert dispatcher.acquire_job(WORKER) is None
        clock.now += RETRY_DELAY_SECONDS
    assert dispatcher.errors == ["trial 0 could not finish on node: simulated"]
    assert state.trials[0].result is None


def test_one_faulty_device_does_not_halt_the_others(tmp_path, clock):
    dispatcher, other_worker = Dispatcher(make_sweep_state(tmp_path)), replace(WORKER, id="other", device_id="other")
    dispatcher.acquire_job(other_worker)
    for _ in range(2 * MAX_ATTEMPTS):
        clock.now += RETRY_DELAY_SECONDS
        job = fail_next_job(dispatcher, "contention")
    assert dispatcher.acquire_job(other_worker) == job


def test_job_out_of_memory_is_retried_with_fewer_neighbors_and_fails_only_alone(tmp_path):
    dispatcher = Dispatcher(state := make_sweep_state(tmp_path))
    job, *neighbors = (dispatcher.acquire_job(WORKER) for _ in range(4))
    for neighbor_count in (1, 0):
        dispatcher.release_job(job.output_key, JobFailure("memory", "out of memory"))
        while len(neighbors) > neighbor_count:
            assert dispatcher.acquire_job(WORKER) is None
            write_job_output(state, neighbor := neighbors.pop())
            dispatcher.release_job(neighbor.output_key)
        assert dispatcher.acquire_job(WORKER) == job
        assert dispatcher.acquire_job(WORKER) is None
    dispatcher.release_job(job.output_key, JobFailure("memory", "out of memory"))
    dispatcher.synchronize_state()
    assert state.trials[0].failure == "out of memory"


def test_storage_outage_halts_the_sweep_after_the_timeout(tmp_path, clock):
    dispatcher = Dispatcher(make_sweep_state(tmp_path))
    with simulate_storage_outage():
        for seconds, expected in [(0, False), (STORAGE_TIMEOUT_SECONDS, False), (1, True)]:
            clock.now += seconds
            assert dispatcher.acquire_job(WORKER) is None
            assert dispatcher.is_finished is expected
    assert dispatcher.errors == ["the sweep directory is unavailable: simulated outage"]


def test_each_storage_outage_has_its_own_timeout_and_loses_no_result(tmp_path, clock):
    dispatcher = Dispatcher(state := make_sweep_state(tmp_path))
    job = dispatcher.acquire_job(WORKER)
    for _ in range(2):
        worker_state = state.copy()  # the dispatcher must read the output from the storage
        write_job_output(worker_state, job)
        dispatcher.release_job(job.output_key)
        with simulate_storage_outage():
            assert dispatcher.acquire_job(WORKER) is None
            clock.now += STORAGE_TIMEOUT_SECONDS - 1
            assert dispatcher.acquire_job(WORKER) is None
        next_job = dispatcher.acquire_job(WORKER)
        assert job.output_key in state.keys
        job = next_job
    assert isinstance(job, AuditJob)
    assert dispatcher.errors == []


def test_failed_audit_is_reported_and_is_retried_only_by_the_next_driver(tmp_path):
    dispatcher = Dispatcher(state := make_sweep_state(tmp_path, include=[{"w": 1}], search={}))
    failed_jobs = []
    while job := dispatcher.acquire_job(WORKER):
        if isinstance(job, AuditJob) and job.trial.number == 0:
            assert not failed_jobs
            failed_jobs.append(job)
            dispatcher.release_job(job.output_key, JobFailure("job", "ValueError: simulated"))
        else:
            write_job_output(state, job)
            dispatcher.release_job(job.output_key)
    assert dispatcher.errors == ["audit of trial 0 could not finish: ValueError: simulated"]
    assert (dispatcher.is_finished, dispatcher.is_halted) == (True, False)
    assert [(t.is_trained, len(t.audits)) for t in state.trials.values()] == [(True, 0), (True, 1)]
    assert run_fake_workers(state) == failed_jobs
