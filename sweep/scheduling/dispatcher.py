"""Tracks the running jobs, and decides what follows a failure: a retry, a failed trial, or the end of the sweep."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from funnel.sweep.scheduling.jobs import AuditJob, ClassifierJob, Job, MetricsJob, TrainJob
from funnel.sweep.scheduling.messages import JobFailure, WorkerIdentity
from funnel.sweep.scheduling.scheduler import JobScheduler
from funnel.sweep.scheduling.trial_factory import TrialFactory
from funnel.sweep.state import paths
from funnel.sweep.state.logs import append_log
from funnel.sweep.state.records import Timing, TrainingResult, get_package_versions
from funnel.sweep.state.repository import SweepState
from funnel.sweep.storage.base import STORAGE_TIMEOUT_SECONDS, StorageAccessError

MAX_ATTEMPTS = 4  # of one job, with no progress between them
RETRY_DELAY_SECONDS = 15  # on the device whose environment failed a job; meanwhile, another device can take it
MAX_TRIAL_FAILURES = 3  # before any trial has succeeded


@dataclass
class RunningJob:
    job: Job
    worker: WorkerIdentity
    progress: float = 0.0
    max_device_job_count: int = 1  # the most jobs that have been on its device at once since it started


class Dispatcher:
    """A worker pool calls `acquire_job` for each free slot, and `release_job` when a job has ended."""

    def __init__(self, state: SweepState, forced_audits: Collection[int] = ()):
        self.state = state
        self.scheduler = JobScheduler(state, forced_audits)
        self.trial_factory = TrialFactory(self.scheduler)
        self.running_jobs: dict[str, RunningJob] = {}  # by output key, like the other collections of jobs
        self.errors: list[str] = []  # why the sweep will end unfinished
        self.is_halted = False
        self._abandoned_keys: set[str] = set()
        self._attempt_counts: Counter[str] = Counter()
        self._max_progress: dict[str, float] = {}
        self._job_limits: dict[str, int] = {}  # the most jobs, including itself, with which a job may share a device
        self._retry_times: dict[tuple[str, str], float] = {}  # by job and device
        self._trial_failures: list[str] = []
        self._storage_operations: deque[Callable[[], object]] = deque()  # they wait for the end of any outage
        self._outage_started_at: float | None = None
        self._is_idle = False  # there was no job, and none has ended since

    @property
    def is_finished(self) -> bool:
        return self.is_halted or (self._is_idle and not self.running_jobs)

    def find_next_job(self) -> Job | None:
        """Return the most urgent job that can start, after creating as many trials as that takes."""
        if self.is_halted or self._is_idle:
            return None
        try:
            self.synchronize_state()
            excluded_keys = self._abandoned_keys | self.running_jobs.keys()
            while not (job := self.scheduler.find_next_job(excluded_keys)):
                if self.is_halted or not self.trial_factory.create_next_trial():
                    break
                self.synchronize_state()
        except (OSError, StorageAccessError) as error:
            self._outage_started_at = self._outage_started_at or time.monotonic()
            if time.monotonic() - self._outage_started_at > STORAGE_TIMEOUT_SECONDS:
                self.halt(f"the sweep directory is unavailable: {error}")
            return None
        self._outage_started_at, self._is_idle = None, job is None
        return None if self.is_halted else job

    def acquire_job(self, worker: WorkerIdentity) -> Job | None:
        """Return the next job and mark it as running on `worker`, or return None if there is none for it at present."""
        job = self.find_next_job()
        if job is None or time.monotonic() < self._retry_times.get((job.output_key, worker.device_id), 0):
            return None
        neighbors = {key: item for key, item in self.running_jobs.items() if item.worker.device_id == worker.device_id}
        if len(neighbors) >= min(self._job_limits.get(key, math.inf) for key in [job.output_key, *neighbors]):
            return None
        self.running_jobs[job.output_key] = neighbors[job.output_key] = RunningJob(job, worker)
        for running in neighbors.values():
            running.max_device_job_count = max(running.max_device_job_count, len(neighbors))
        return job

    def release_job(self, key: str, failure: JobFailure | None = None) -> None:
        """Record that the job at `key` has ended. Only its own exception, or a failure alone, is a trial's."""
        running, self._is_idle = self.running_jobs.pop(key), False
        self._storage_operations.append(partial(self.state.refresh, running.job.prefix))
        if failure is None:
            return
        job, message, has_neighbors = running.job, failure.message, running.max_device_job_count > 1
        attempt_count = self._count_attempt(running)
        # One crash is usually a lost node, which says nothing about the job's neighbours.
        if has_neighbors and (
            failure.kind in ("memory", "contention") or (failure.kind == "crash" and attempt_count > 1)
        ):
            self._job_limits[key], self._attempt_counts[key] = running.max_device_job_count // 2, 1
        elif failure.kind in ("job", "memory"):
            self._abandon_job(job, message, is_trial_at_fault=True)
        elif failure.kind != "crash":
            self._retry_times[key, running.worker.device_id] = time.monotonic() + RETRY_DELAY_SECONDS
            has_other_device = any(
                item.worker.device_id != running.worker.device_id for item in self.running_jobs.values()
            )
            if attempt_count >= MAX_ATTEMPTS and not has_other_device:
                self.halt(f"{job} could not finish on {running.worker.node}: {message}")
        elif attempt_count >= MAX_ATTEMPTS:
            message = f"its worker crashed {MAX_ATTEMPTS} times at {running.progress:.0%} progress: {message}"
            # A crash before the first step says nothing about the trial.
            self._abandon_job(job, message, is_trial_at_fault=running.progress > 0)

    def append_job_log(self, key: str, text: str) -> None:
        self._storage_operations.append(partial(append_log, self.state.storage, key, text))

    def synchronize_state(self) -> None:
        """Read the outputs of the jobs that have ended, store their failures, and halt if those require it."""
        while self._storage_operations:
            self._storage_operations[0]()
            self._storage_operations.popleft()  # only now, so that a storage error leaves it for the next call
        for number, trial_state in list(self.state.trials.items()) if self.state.spec.replicates else ():
            if trial_state.trial.origin == "replicate" and trial_state.failure:  # later replicates may start from it
                self._fail_trials(paths.get_trial_prefix(number), trial_state.failure)
        undefended = self.trial_factory.find_undefended_trial()
        if undefended and undefended.failure and undefended.trial.recipe.starts_from_undefended_link:
            self._fail_trials(paths.get_trial_prefix(undefended.trial.number), undefended.failure)
            self.halt(f"the undefended link, which all trials start from, failed: {undefended.failure}")
        elif len(self._trial_failures) >= MAX_TRIAL_FAILURES and not any(
            trial_state.is_trained
            for trial_state in self.state.trials.values()
            if trial_state is not undefended and trial_state.trial.is_candidate
        ):
            self.halt(f"all trials are failing. The last: {self._trial_failures[-1]}")

    def halt(self, error: str) -> None:
        if not self.is_halted:
            self.errors.append(error)
        self.is_halted = True

    def _count_attempt(self, running: RunningJob) -> int:
        """Return the number of the job's failed attempts, including this one, since it last made progress."""
        key = running.job.output_key
        if running.progress > self._max_progress.get(key, 0):
            self._max_progress[key], self._attempt_counts[key] = running.progress, 0
        self._attempt_counts[key] += 1
        return self._attempt_counts[key]

    def _abandon_job(self, job: Job, error: str, is_trial_at_fault: bool) -> None:
        self._abandoned_keys.add(job.output_key)
        if isinstance(job, ClassifierJob):
            self.halt(f"{job} could not finish: {error}")
        elif isinstance(job, AuditJob | MetricsJob) or not is_trial_at_fault:
            self.errors.append(f"{job} could not finish: {error}")
        else:
            self._trial_failures += [error] if isinstance(job, TrainJob) and job.trial.is_candidate else []
            self._storage_operations.append(partial(self._fail_trials, job.prefix, error))

    def _fail_trials(self, prefix: str, error: str) -> None:
        """Write a failed result for the unfinished trial at `prefix`, and for those that start from its weights."""
        timing = Timing(elapsed=self.state.elapsed_seconds, finished_at=time.time())
        for number, trial_state in list(self.state.trials.items()):
            if trial_state.result is None and prefix in (paths.get_trial_prefix(number), trial_state.trial.start):
                is_dependent = prefix != paths.get_trial_prefix(number)
                failure = f"the link that it starts from failed: {error}" if is_dependent else error
                result = TrainingResult(failure=failure, versions=get_package_versions(), timing=timing)
                self.state.write_record(paths.get_result_key(number), result)
