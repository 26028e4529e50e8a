"""Selects the best trial that meets the constraints of a pick."""

from funnel.core.errors import FunnelError, InputError
from funnel.sweep.analysis.constraints import Constraints, PendingConfirmation, Violation, check_constraints
from funnel.sweep.analysis.pareto import Point, find_front
from funnel.sweep.analysis.quality_axis import QualityAxis
from funnel.sweep.analysis.rows import Row, compute_trial_metrics, find_trial_knee, list_rows, resolve_threat
from funnel.sweep.state.repository import SweepState

MAX_NEAREST_TRIALS = 3


class AuditRequiredError(FunnelError):
    """The sweep must run again, to complete the audit of `trial` or, if that is None, of any trial."""

    def __init__(self, problem: str, trial: int | None):
        self.trial = trial
        super().__init__(
            f"{problem}, resume the sweep" + ("" if trial is None else " with the trial in `audit_trials`")
        )


def select_trial(
    state: SweepState, constraints: Constraints, trial: int | None, threat: str | None
) -> Row | PendingConfirmation:
    """Return the row of `trial`, or else of the best trial that meets `constraints` under `threat` or all threats.

    The best has the highest quality if Eve is limited, the lowest leakage if only SSIM is, and is otherwise the knee.
    If the answer depends on a further round of a confirmation, return that instead.
    """
    constraints.validate([secret.name for secret in state.metadata.data.secrets])
    ranking_threat = resolve_threat(state.spec, threat)
    threats = list(state.spec.threats) if threat is None else [threat]
    if trial is not None and (failure := state.get_trial(trial).failure):
        raise FunnelError(f"trial {trial} failed: {failure}")
    if trial is not None and state.trials[trial].trial.origin == "baseline":
        raise InputError(f"`trial`: trial {trial} is one of the spec's baselines, which is a bundle already")
    if not (points := list_candidates(state, constraints, ranking_threat, threats, trial)):
        problem = (
            "no trial has had the full audit yet" if trial is None else f"trial {trial} has not had the full audit"
        )
        mismatches = [f"trial {n}: {t.mismatch}" for n, t in state.trials.items() if t.mismatch and trial is None]
        raise FunnelError(mismatches[0]) if mismatches else AuditRequiredError(f"{problem}. To complete it", trial)

    rows = {row.trial: row for row in list_rows(state, ranking_threat)}
    violations: dict[int, Violation] = {}
    for number in sorted(points, key=lambda number: (-points[number][0], points[number][1])):
        outcome = check_constraints(state.trials[number], state.spec, threats, constraints)
        if isinstance(outcome, Violation):
            violations[number] = outcome
        elif constraints.eve_limits or trial is not None:
            return outcome or rows[number]
    if len(violations) == len(points):
        nearest = sorted(violations, key=violations.__getitem__)[:MAX_NEAREST_TRIALS]
        lines = [f"  trial {n} (SSIM {rows[n].ssim:.3f}): {violations[n].description}" for n in nearest]
        raise FunnelError("\n".join(["no point meets the limit. The nearest:", *lines]))
    feasible = {n: point for n, point in points.items() if n not in violations and rows[n].conclusive}
    if not feasible:
        raise FunnelError("the audit is inconclusive, so leakage cannot rank the trials; pass `trial`")
    return rows[
        find_front(feasible)[-1] if constraints.quality_limits else find_trial_knee(state, feasible, ranking_threat)
    ]


def list_candidates(
    state: SweepState, constraints: Constraints, ranking_threat: str, threats: list[str], trial: int | None = None
) -> dict[int, Point]:
    """Return the point of `trial`, or else of each trial that may be selected, on the search split.

    A trial needs the full audit under `threats`, unless a confirmation or the upper bound will decide its limits.
    """
    spec, axis, points = state.spec, QualityAxis.from_metadata(state.metadata), {}
    needs_full_audit = not constraints.eve_limits or constraints.evidence == "audited"
    wiretaps = [spec.wiretaps[name] for name in threats if needs_full_audit]
    for number, trial_state in sorted(state.trials.items()):
        is_eligible = trial_state.trial.is_candidate if trial is None else number == trial
        metrics = compute_trial_metrics(trial_state, spec, ranking_threat, "search") if is_eligible else None
        if metrics and all(trial_state.find_audit_key(wiretap, spec.audit) for wiretap in wiretaps):
            points[number] = axis.get_point(metrics)
    return points
