"""Summarises how far a sweep has come. The field names of `SweepStatus` are public."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, get_args

from funnel.sweep.analysis.rows import compute_hypervolume_history
from funnel.sweep.scheduling.jobs import AuditJob
from funnel.sweep.scheduling.scheduler import JobScheduler
from funnel.sweep.state.driver_status import DriverState, DriverStatus, JobStatus
from funnel.sweep.state.repository import SweepState, TrialState

TrainingState = Literal["pending", "running", "trained", "failed"]
AuditState = Literal["pending", "running", "quick", "full"]


@dataclass(frozen=True, kw_only=True)
class SweepStatus:
    sweep: str
    state: DriverState | Literal["finished"]
    driver_alive: bool
    trials: dict[TrainingState, int]
    audits: dict[AuditState, int]  # of the trained trials
    jobs: list[JobStatus]
    remaining_seconds: float | None
    hypervolume: dict[str, float]  # by threat
    problems: list[str]

    def describe_counts(self) -> tuple[str, str]:
        trials, audits = (
            ", ".join(f"{count} {name}" for name, count in counts.items() if count) or "none"
            for counts in (self.trials, self.audits)
        )
        return f"trials: {trials}", f"audits: {audits}"


def get_training_state(trial_state: TrialState, driver: DriverStatus) -> TrainingState:
    if trial_state.result:
        return "failed" if trial_state.failure else "trained"
    is_running = any((job.kind, job.trial) == ("training", trial_state.trial.number) for job in driver.jobs)
    return "running" if is_running else "pending"


def summarize_status(state: SweepState, driver: DriverStatus) -> SweepStatus:
    scheduler = JobScheduler(state)
    trial_counts = Counter(get_training_state(trial_state, driver) for trial_state in state.trials.values())
    trial_counts["pending"] += scheduler.count_missing_trials()

    audit_states: dict[int | None, AuditState] = {
        number: "full" if objectives.is_fully_audited else "quick"
        for number, objectives in scheduler.objective_cache.get_objectives().items()
    }
    audit_states |= {
        job.trial.number: "pending" for job in scheduler.iterate_pending_jobs() if isinstance(job, AuditJob)
    }
    audit_states |= {job.trial: "running" for job in driver.jobs if job.kind == "audit"}
    audit_counts = Counter(audit_states.values())
    return SweepStatus(
        sweep=state.metadata.name,
        state="finished" if driver.state in ("stopped", "killed") and scheduler.is_sweep_finished() else driver.state,
        driver_alive=driver.state == "running",
        trials={name: trial_counts[name] for name in get_args(TrainingState)},
        audits={name: audit_counts[name] for name in get_args(AuditState)},
        jobs=driver.jobs,
        remaining_seconds=driver.remaining_seconds,
        hypervolume={threat: compute_hypervolume_history(state, threat)[-1][1] for threat in state.spec.threats},
        problems=[*driver.problems, *(f"trial {n} failed: {t.failure}" for n, t in state.trials.items() if t.failure)],
    )
