"""A worker process: checks its node, runs the jobs that it is given in turn, and reports on them."""

import gc
import os
import time
from collections.abc import Callable

import torch

from funnel.core.errors import FunnelError
from funnel.core.imports import load_class
from funnel.data.dataset import Dataset
from funnel.models.device import CPU, configure_malloc, find_gpu_problem
from funnel.sweep.execution.context import JobContext
from funnel.sweep.execution.failures import classify_failure, format_error
from funnel.sweep.execution.job_runner import JobRunner, retry_on_storage_error
from funnel.sweep.execution.threads import ThreadLimiter
from funnel.sweep.scheduling.jobs import ClassifierJob, Job
from funnel.sweep.scheduling.messages import JobFailure, WorkerIdentity, WorkerReport
from funnel.training.interleaver import Interleaver, reserve_hardware_queues

REPORT_INTERVAL_SECONDS = 2.0
IDLE_SECONDS = 0.25  # between the reports of a worker that has no job
PROBE_INTERVAL_SECONDS = 15.0  # while the node has a fault, which its owner may correct
MEMORY_SAFETY_FACTOR = 2  # a new job may be larger than the mean of the running ones


class Worker:
    """`download_inputs` puts the dataset and the user's code on this node."""

    def __init__(
        self,
        identity: WorkerIdentity,
        context: JobContext,
        download_inputs: Callable[[], None],
        uses_gpu: bool,
        classifier_thread_count: int,
    ):
        self.identity, self.context, self.resources = identity, context, context.metadata.spec.resources
        self.device = torch.device("cuda") if uses_gpu else CPU
        self._download_inputs, self._classifier_thread_count = download_inputs, classifier_thread_count
        self._jobs: dict[str, Job] = {}
        self._dataset: Dataset | None = None
        self._interleaver: Interleaver[str] | None = None
        self._thread_limiter: ThreadLimiter | None = None
        self._fault: str | None = None
        self._probe_at: float | None = 0.0
        if not uses_gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray leaves every GPU visible to a process that reserves none
        elif self.resources.jobs_per_worker > 1:
            reserve_hardware_queues()
        configure_malloc()

    def run_interval(self, new_jobs: list[Job]) -> WorkerReport:
        """Start `new_jobs`, and work until a job ends or a report is due. Raise if this process must be replaced."""
        if self._probe_at is not None and time.monotonic() >= self._probe_at:
            self._probe_node()
        for job in new_jobs:
            assert self._interleaver
            assert self._dataset
            self._jobs[job.output_key] = job
            self._interleaver.add(job.output_key, JobRunner(self.context, self._dataset, self.device).iterate_job(job))
        ended = self._advance_jobs() if self._jobs else {}
        if not self._jobs and not ended:
            time.sleep(IDLE_SECONDS)
        return WorkerReport(
            worker=self.identity,
            progress=dict(self._interleaver.progress) if self._interleaver else {},
            ended=ended,
            free_slot_count=0 if self._probe_at is not None else self._count_free_slots(),
            fault=self._fault,
        )

    def _probe_node(self) -> None:
        try:
            if self.device.type == "cuda" and (problem := find_gpu_problem()):
                raise FunnelError(f"{problem}. To use the CPUs, set resources.gpus_per_trial to 0.")
            retry_on_storage_error(self.context.check_write_access)()
            self._download_inputs()
            for name in self.context.metadata.spec.custom_classes:
                load_class(name)
            self._dataset = self._dataset or self.context.open_dataset()
        except Exception as error:  # noqa: BLE001 - whatever the cause, it is this node's and no trial's
            self._fault, self._probe_at = format_error(error), time.monotonic() + PROBE_INTERVAL_SECONDS
        else:
            self._fault = self._probe_at = None
            self._interleaver = self._interleaver or Interleaver(self.device, self.resources.jobs_per_worker)

    def _advance_jobs(self) -> dict[str, JobFailure | None]:
        assert self._interleaver
        is_classifier = all(isinstance(job, ClassifierJob) for job in self._jobs.values())
        if is_classifier and self._classifier_thread_count > self.resources.cpus_per_trial:
            self._thread_limiter = self._thread_limiter or ThreadLimiter(self._classifier_thread_count)
            self._thread_limiter.update()
        else:
            self._thread_limiter = None
            torch.set_num_threads(self.resources.cpus_per_trial)
        deadline, errors = time.monotonic() + REPORT_INTERVAL_SECONDS, self._interleaver.advance()
        while not errors and time.monotonic() < deadline:
            errors = self._interleaver.advance()
        ended = {key: classify_failure(error, self.device) if error else None for key, error in errors.items()}
        for key, failure in ended.items():
            del self._jobs[key]
            if failure and failure.kind == "crash":  # a CUDA error leaves the process's context unusable
                raise RuntimeError(failure.message)
            if failure and failure.kind == "environment":
                self._probe_at = 0.0
        if ended and self.device.type == "cuda":
            errors.clear()  # a traceback holds its job's tensors
            gc.collect()
            torch.cuda.empty_cache()
        return ended

    def _count_free_slots(self) -> int:
        free_count = self.resources.jobs_per_worker - len(self._jobs)
        if self.device.type != "cuda" or not free_count:
            return free_count
        free_bytes, _ = torch.cuda.mem_get_info(self.device)
        return min(free_count, count_fitting_jobs(len(self._jobs), torch.cuda.memory_reserved(self.device), free_bytes))


def count_fitting_jobs(job_count: int, used_bytes: int, free_bytes: int) -> int:
    """Return how many jobs to add to the `job_count` that use `used_bytes`. Their number at most doubles."""
    if not job_count:
        return 1
    return min(job_count, free_bytes * job_count // max(1, MEMORY_SAFETY_FACTOR * used_bytes))
