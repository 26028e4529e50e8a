"""Shows a running sweep's progress, with an estimate of the time that remains."""

import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Self

from rich.progress import TextColumn

from funnel.sweep.reporting.formatting import format_params
from funnel.sweep.reporting.progress import console, create_progress_bar
from funnel.sweep.scheduling.cost_model import estimate_audit_cost, estimate_job_cost, estimate_training_cost
from funnel.sweep.scheduling.dispatcher import Dispatcher, RunningJob
from funnel.sweep.scheduling.jobs import AuditJob, Job, TrainJob
from funnel.sweep.state.driver_status import DriverStatus, JobStatus

UPDATE_INTERVAL_SECONDS = 1
LOG_INTERVAL_SECONDS = 30
MIN_SECONDS_FOR_ESTIMATE = 5
MAX_LISTED_JOBS = 3


class SweepProgress:
    """The estimate is the remaining cost at the rate so far. It assumes a full audit of each new trial."""

    def __init__(self, dispatcher: Dispatcher):
        self.dispatcher, self.state = dispatcher, dispatcher.state
        self.bar = create_progress_bar(TextColumn("{task.fields[status]}", markup=False))
        self.task_id = self.bar.add_task("starting Ray", total=None, status="")
        self.reported_trials = {number for number, trial_state in self.state.trials.items() if trial_state.result}
        self.initial_progress: dict[str, tuple[Job, float]] = {}  # by output key, from each job's first report
        self.reported_faults: set[str] = set()
        self.started_at: float | None = None
        self.updated_at = self.logged_at = time.monotonic()

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._print_new_results()
        self.bar.stop()

    def update(self, worker_faults: Iterable[str]) -> DriverStatus | None:
        """Redraw the progress and return the driver's status, or return None if no update is due."""
        if (now := time.monotonic()) - self.updated_at < UPDATE_INTERVAL_SECONDS:
            return None
        self.updated_at, remaining_seconds, faults = now, None, sorted(set(worker_faults))
        self._print_new_results()
        for fault in faults:
            if fault not in self.reported_faults:
                self.reported_faults.add(fault)
                console.print(fault)
        running = {item.job.output_key: item for item in self.dispatcher.running_jobs.values() if item.progress}
        if running:
            self.started_at = self.started_at or now
        uncreated_count = self.dispatcher.scheduler.count_missing_trials()
        completed_cost, remaining_cost = self._estimate_costs(running, uncreated_count)
        job_names = sorted({str(item.job) for item in running.values()})
        status = ", ".join(job_names) if len(running) <= MAX_LISTED_JOBS else f"{len(running)} jobs"
        if self.started_at and completed_cost and now - self.started_at > MIN_SECONDS_FOR_ESTIMATE:
            remaining_seconds = round(remaining_cost * (now - self.started_at) / completed_cost)
            status = f"about {timedelta(seconds=remaining_seconds)} left; {status}"
        description = f"{len(self.reported_trials)}/{len(self.state.trials) + uncreated_count} trials"
        total_cost = completed_cost + remaining_cost
        self.bar.update(
            self.task_id, description=description, completed=completed_cost, total=total_cost, status=status
        )
        if not console.is_terminal and now - self.logged_at > LOG_INTERVAL_SECONDS:
            self.logged_at = now
            console.print(f"{description}; {status or 'waiting for a worker'}")
        return DriverStatus(
            state="running",
            jobs=list(map(_describe_job, self.dispatcher.running_jobs.values())),
            remaining_seconds=remaining_seconds,
            problems=[*faults, *self.dispatcher.errors],
        )

    def _print_new_results(self) -> None:
        for number, trial_state in self.state.trials.items():
            if (result := trial_state.result) and number not in self.reported_trials:
                self.reported_trials.add(number)
                outcome = (
                    f"failed: {result.failure}" if result.failure else f"SSIM {result.quality['test'].ssim.value:.3f}"
                )
                trial = trial_state.trial
                settings = (
                    format_params(trial.params) if trial.replicate_of is None else f"replicate of {trial.replicate_of}"
                )
                console.print(f"trial {number} ({settings}): {outcome}")

    def _estimate_costs(self, running: dict[str, RunningJob], uncreated_count: int) -> tuple[float, float]:
        """Return the cost of the work that this driver has completed, and of the work that remains."""
        spec, data = self.state.spec, self.state.metadata.data
        for key, item in running.items():
            self.initial_progress.setdefault(key, (item.job, item.progress))

        def get_progress(job: Job) -> float:
            return running[job.output_key].progress if job.output_key in running else job.output_key in self.state.keys

        completed_cost = sum(
            estimate_job_cost(job, data) * max(0, get_progress(job) - initial)
            for job, initial in self.initial_progress.values()
        )
        pending_jobs = list(self.dispatcher.scheduler.iterate_pending_jobs())
        untrained_count = uncreated_count + sum(isinstance(job, TrainJob) for job in pending_jobs)
        remaining_cost = (
            sum(estimate_job_cost(job, data) * (1 - get_progress(job)) for job in pending_jobs)
            + uncreated_count * estimate_training_cost(spec.training)
            + untrained_count * estimate_audit_cost(spec.audit, spec.distinct_wiretaps.values(), data)
        )
        return completed_cost, remaining_cost


def _describe_job(running: RunningJob) -> JobStatus:
    job = running.job
    return JobStatus(
        job=str(job),
        kind="audit" if isinstance(job, AuditJob) else "training" if isinstance(job, TrainJob) else "shared",
        trial=job.trial.number if isinstance(job, AuditJob | TrainJob) else None,
        node=running.worker.node,
        progress=running.progress,
    )
