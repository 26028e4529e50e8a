"""A sweep's table of results. The search split decides which trials are on a front, and the test split is reported."""

from collections.abc import Iterable
from dataclasses import dataclass

from funnel.audit.results import HeldOutSplit
from funnel.core.errors import InputError, format_suggestion
from funnel.sweep.analysis.metrics import LinkMetrics, aggregate_leakage, build_link_metrics
from funnel.sweep.analysis.pareto import Point, compute_hypervolume, find_front, find_knee
from funnel.sweep.analysis.quality_axis import QualityAxis
from funnel.sweep.analysis.replicates import ReplicateMetrics, summarize_replicates
from funnel.sweep.analysis.settings_diff import list_distinguishing_params
from funnel.sweep.spec.model import Params, Spec
from funnel.sweep.state.repository import SweepState, TrialState


@dataclass(frozen=True, kw_only=True)
class Row(LinkMetrics):
    """One trial under one threat."""

    sweep: str
    trial: int
    params: Params  # the searched ones, and any other setting in which the sweep's trials differ
    undefended: bool
    baseline: str | None  # its name in the spec's `baselines`
    replicate_of: int | None
    replicates: ReplicateMetrics | None  # of those that have had the full audit
    on_front: bool
    knee: bool
    cotrained_bits: float | None  # at the adversary's own SNR; None if the trial had no training adversary
    cotrained_threat_bits: float | None  # at the threat's SNR; also None for a threat that was added after training

    @property
    def role(self) -> str | None:
        """A short label for a trial that the search did not choose."""
        if self.replicate_of is not None:
            return f"replicate of {self.replicate_of}"
        return "undefended" if self.undefended else self.baseline

    @property
    def is_listed(self) -> bool:
        """Whether a table of the front has it. That includes the links to compare the front with."""
        is_reference = self.undefended or self.baseline is not None or self.replicates is not None
        return self.on_front or (is_reference and self.audit == "full")


def resolve_threat(spec: Spec, name: str | None) -> str:
    """Return `name` if it is a threat of `spec`, or the objective threat if it is None."""
    if name is not None and name not in spec.threats:
        raise InputError(f"no threat is called {name!r}. {format_suggestion(name, spec.threats)}")
    return spec.objective_threat if name is None else name


def compute_trial_metrics(trial_state: TrialState, spec: Spec, threat: str, split: HeldOutSplit) -> LinkMetrics | None:
    """Return the trial's metrics, or None if it has no audit that applies to `threat`."""
    wiretap = spec.wiretaps[threat]
    secrets = aggregate_leakage(trial_state.list_audits(spec.audit), wiretap, split)
    if not (secrets and (quality := trial_state.get_quality(split, spec))):
        return None
    is_full = trial_state.find_audit_key(wiretap, spec.audit)
    return build_link_metrics(quality, secrets, threat, "full" if is_full else "quick")


def get_full_audit_metrics(state: SweepState, threat: str, split: HeldOutSplit = "search") -> dict[int, LinkMetrics]:
    """Return the metrics of each fully audited candidate. Only those trials can be on a front."""
    return _measure_trials(state, [n for n, t in state.trials.items() if t.trial.is_candidate], threat, split)


def _measure_trials(
    state: SweepState, numbers: Iterable[int], threat: str, split: HeldOutSplit
) -> dict[int, LinkMetrics]:
    metrics = {n: compute_trial_metrics(state.trials[n], state.spec, threat, split) for n in sorted(numbers)}
    return {number: item for number, item in metrics.items() if item and item.audit == "full"}


def get_replicate_metrics(state: SweepState, threat: str, split: HeldOutSplit) -> dict[int | None, ReplicateMetrics]:
    """Return the summary of the replicates of each trial that has a fully audited one."""
    numbers = (number for number, trial_state in state.trials.items() if trial_state.trial.origin == "replicate")
    groups: dict[int | None, dict[int, LinkMetrics]] = {}
    for number, metrics in _measure_trials(state, numbers, threat, split).items():
        groups.setdefault(state.trials[number].trial.replicate_of, {})[number] = metrics
    return {number: summarize_replicates(group) for number, group in groups.items()}


def find_trial_knee(state: SweepState, points: dict[int, Point], threat: str) -> int:
    """Return the knee of the front of `points`. A replicated trial counts with its replicates' mean."""
    axis, replicates = QualityAxis.from_metadata(state.metadata), get_replicate_metrics(state, threat, "search")
    front = {number: points[number] for number in find_front(points)}
    for number in front:
        if (summary := replicates.get(number)) and summary.conclusive:
            front[number] = axis.sign * summary.quality[axis.name].mean, summary.leakage_fraction.mean
    return find_knee(front)


def list_rows(state: SweepState, threat: str | None = None) -> list[Row]:
    """Return a row for each audited trial, by descending quality."""
    threat, axis = resolve_threat(state.spec, threat), QualityAxis.from_metadata(state.metadata)
    audited, threat_snr_db = get_full_audit_metrics(state, threat), state.spec.wiretaps[threat].snrs_db[0]
    points = {number: axis.get_point(metrics) for number, metrics in audited.items()}
    conclusive_points = {number: point for number, point in points.items() if audited[number].conclusive}
    # An inconclusive trial may be on the front, but its low leakage must not displace a conclusive one.
    front = {*find_front(conclusive_points), *find_front(points)}
    knee = find_trial_knee(state, conclusive_points, threat) if conclusive_points else None
    rows, params = [], list_distinguishing_params(trial_state.trial for trial_state in state.trials.values())
    replicates = get_replicate_metrics(state, threat, "test")
    for number, trial_state in state.trials.items():
        trial, result = trial_state.trial, trial_state.result
        if result and (metrics := compute_trial_metrics(trial_state, state.spec, threat, "test")):
            cotrained_by_snr = result.cotrained_by_snr | {trial.recipe.training.eve_snr_db: result.cotrained}
            cotrained = result.cotrained.get(metrics.secret)
            at_threat_snr = cotrained_by_snr.get(threat_snr_db, {}).get(metrics.secret)
            row = Row(
                **vars(metrics),
                sweep=state.metadata.name,
                trial=number,
                params=params[number],
                undefended=trial.origin == "undefended",
                baseline=str(trial.params["baseline"]) if trial.origin == "baseline" else None,
                replicate_of=trial.replicate_of,
                replicates=replicates.get(number),
                on_front=number in front,
                knee=number == knee,
                cotrained_bits=cotrained.bits.value if cotrained else None,
                cotrained_threat_bits=at_threat_snr.bits.value if at_threat_snr else None,
            )
            rows.append(row)
    return sorted(rows, key=lambda row: (-axis.get_score(row), row.trial))


def list_front_rows(state: SweepState, threat: str | None = None) -> list[Row]:
    """Return the rows of the front and, even if they are dominated, of the links to compare it with."""
    return [row for row in list_rows(state, threat) if row.is_listed]


def list_trial_rows(state: SweepState, number: int) -> list[Row]:
    """Return one trial's row under each threat."""
    return [row for threat in state.spec.threats for row in list_rows(state, threat) if row.trial == number]


def compute_hypervolume_history(state: SweepState, threat: str) -> list[tuple[float, float]]:
    """Return the sweep's elapsed seconds and its hypervolume, at its start and after each full audit."""
    wiretap, axis = state.spec.wiretaps[threat], QualityAxis.from_metadata(state.metadata)
    points = {n: axis.get_point(m) for n, m in get_full_audit_metrics(state, threat, "test").items() if m.conclusive}
    audit_times = {}
    for number in points:
        trial_state = state.trials[number]
        audit_times[number] = trial_state.audits[
            str(trial_state.find_audit_key(wiretap, state.spec.audit))
        ].timing.elapsed
    history = [(0.0, 0.0)]
    front: dict[int, Point] = {}
    for number in sorted(audit_times, key=audit_times.__getitem__):
        front = {member: points[member] for member in find_front(front | {number: points[number]})}
        history.append((audit_times[number], compute_hypervolume(front, axis.reference_point)))
    return history
