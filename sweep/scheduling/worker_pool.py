"""Decides how many workers to run, and answers each worker's report with its next jobs."""

import math
import time
from collections.abc import Callable

from funnel.sweep.scheduling.dispatcher import Dispatcher
from funnel.sweep.scheduling.jobs import Job
from funnel.sweep.scheduling.messages import JobFailure, WorkerReport

OVERSUBSCRIPTION = 1.5  # workers requested for each that fits a cluster; the pending ones make its autoscaler add nodes
IDLE_TIMEOUT_SECONDS = 30  # then a cluster's idle worker exits, so that the autoscaler can remove its node
MAX_STARTUP_FAILURES = 8  # with no report from any worker between them


class WorkerPool:
    """`count_slots` returns how many workers fit on the live nodes. `is_remote` says whether those can change.

    A worker with a fault gets no job but stays, so that no other worker is placed where it is.
    """

    def __init__(self, dispatcher: Dispatcher, count_slots: Callable[[], int], is_remote: bool):
        self.dispatcher, self._count_slots, self.is_remote = dispatcher, count_slots, is_remote
        self.faults: dict[str, str] = {}  # by worker ID
        self._busy_times: dict[str, float | None] = {}  # when each worker last had a job; None until its first report
        self._startup_failure_count = 0

    def add_worker(self, worker_id: str) -> bool:
        """Return whether a new worker should start and, if so, register it as `worker_id`."""
        slot_count = self._count_slots()
        max_count = math.floor(OVERSUBSCRIPTION * slot_count) + 1 if self.is_remote else slot_count
        if len(self._busy_times) >= max_count or self.dispatcher.find_next_job() is None:
            return False
        self._busy_times[worker_id] = None
        return True

    def handle_report(self, report: WorkerReport) -> list[Job] | None:
        """Return the jobs that the worker starts next, or None if it should exit."""
        worker, dispatcher, now = report.worker, self.dispatcher, time.monotonic()
        self._startup_failure_count = 0
        for key, progress in report.progress.items():
            dispatcher.running_jobs[key].progress = progress
        for key, failure in report.ended.items():
            dispatcher.release_job(key, failure)

        self.faults.pop(worker.id, None)
        if report.fault:
            self.faults[worker.id] = f"{worker.node} cannot run jobs: {report.fault}"
            if len(self.faults) >= self._count_slots():
                dispatcher.halt("\n".join(sorted(set(self.faults.values()))))
        jobs: list[Job] = []
        while len(jobs) < report.free_slot_count and (job := dispatcher.acquire_job(worker)):
            jobs.append(job)

        busy_at = self._busy_times[worker.id]
        if busy_at is None or jobs or report.progress or report.ended or report.fault:
            busy_at = self._busy_times[worker.id] = now
        return None if self.is_remote and now - busy_at > IDLE_TIMEOUT_SECONDS else jobs

    def remove_worker(self, worker_id: str, error: str | None = None) -> None:
        """Record that a worker has exited, with its traceback as `error` if it crashed. Its jobs are retried."""
        self.faults.pop(worker_id, None)
        message = (error or "").strip().rpartition("\n")[2]
        if self._busy_times.pop(worker_id) is None:
            self._startup_failure_count += 1
            if self._startup_failure_count >= MAX_STARTUP_FAILURES:
                self.dispatcher.halt(f"the workers cannot start: {message}")
        for key, running in list(self.dispatcher.running_jobs.items()):
            if running.worker.id == worker_id:
                self.dispatcher.append_job_log(key, f"The worker crashed.\n{error}\n")
                self.dispatcher.release_job(key, JobFailure("crash", message))
