"""The limits of a pick, and whether one trial meets them.

A limit must hold at the conservative end of every interval, for every attacker, on both held-out splits.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from funnel.audit.results import HELD_OUT_SPLITS, AuditResult, UpperBound
from funnel.audit.settings import WiretapChannel
from funnel.core.errors import InputError, format_suggestion
from funnel.sweep.analysis.convergence import ScoreMetric, compute_last_gain, is_finished, list_rounds
from funnel.sweep.analysis.metrics import collect_attacks, find_inconclusive_reason, find_upper_bound
from funnel.sweep.spec.model import Spec
from funnel.sweep.state.repository import TrialState

type SecretLimits = Mapping[str | None, float]  # by secret; the key None applies to every secret
# What a limit on Eve must hold for: the audits so far, a confirmation audit, or the upper bound.
type Evidence = Literal["audited", "confirmed", "certified"]

# Later rounds are assumed to add this many times the last round's gain, as they do if each adds 2/3 of the previous.
EXTRAPOLATION_FACTOR = 2
# Before convergence, a limit is clearly safe if it exceeds the extrapolated value by this much of the metric's range.
SAFE_MARGIN_FRACTION = 0.05


class EveMetric(NamedTuple):
    unit: str
    get_estimate: ScoreMetric
    get_upper_bound: Callable[[UpperBound], float]


EVE_METRICS = {
    "max_leakage": EveMetric("bits", lambda score: score.bits, lambda bound: bound.bits),
    "max_best_tenth_leakage": EveMetric(
        "bits in the best tenth", lambda score: score.best_tenth_bits, lambda bound: bound.best_tenth_bits
    ),
    "max_accuracy": EveMetric("accuracy", lambda score: score.accuracy, lambda bound: bound.accuracy),
}
QUALITY_METRICS = {"min_ssim": ("ssim", "SSIM"), "min_ssim_p5": ("ssim_p5", "the 5th percentile of SSIM")}


@dataclass(frozen=True, kw_only=True)
class Constraints:
    """The limits, by the name of their parameter in the API."""

    eve_limits: Mapping[str, SecretLimits] = field(default_factory=dict)  # keys of EVE_METRICS
    quality_limits: Mapping[str, float] = field(default_factory=dict)  # keys of QUALITY_METRICS
    evidence: Evidence = "confirmed"

    def validate(self, secret_names: list[str]) -> None:
        for name, limits in self.eve_limits.items():
            max_value = 1 if name == "max_accuracy" else math.inf
            for secret, value in limits.items():
                if secret is not None and secret not in secret_names:
                    raise InputError(
                        f"`{name}`: no secret is called {secret!r}. {format_suggestion(secret, secret_names)}"
                    )
                if not 0 <= value <= max_value:
                    raise InputError(f"`{name}`: must be from 0 to {max_value}, not {value}")
        for name, value in self.quality_limits.items():
            if not -1 <= value <= 1:
                raise InputError(f"`{name}`: must be from -1 to 1, not {value}")
        if self.evidence == "certified" and not self.eve_limits:
            raise InputError("`certified` needs a limit on Eve, such as `max_leakage`")


class Violation(NamedTuple):
    excess: float  # relative to the metric's range
    description: str


class PendingConfirmation(NamedTuple):
    """Whether `trial` meets a limit depends on the next round of its confirmation under `threat`."""

    trial: int
    threat: str


def check_constraints(
    trial_state: TrialState, spec: Spec, threats: list[str], constraints: Constraints
) -> Violation | PendingConfirmation | None:
    """Return the trial's worst violation, or else a confirmation that it needs, or None if it meets `constraints`."""
    outcomes = list(_check_quality(trial_state, constraints))
    pending = []
    # The strongest threat is confirmed first, because it is the most likely to fail.
    for threat in sorted(threats, key=lambda name: -sum(map(spec.wiretaps[name].can_simulate, spec.wiretaps.values()))):
        for secret in spec.data.secret_names:
            for name, limits in constraints.eve_limits.items():
                limit = min(limits.get(secret, math.inf), limits.get(None, math.inf))
                match _check_eve_limit(trial_state, spec, threat, secret, name, limit, constraints.evidence):
                    case Violation() as violation:
                        outcomes.append(violation)
                    case PendingConfirmation() as confirmation:
                        pending.append(confirmation)
    return max(outcomes) if outcomes else next(iter(pending), None)


def get_max_quality_limit(trial_state: TrialState, name: str) -> float:
    """Return the highest value of the limit `name` that a trained trial meets."""
    assert trial_state.result
    return float(min(getattr(quality, QUALITY_METRICS[name][0]).low for quality in trial_state.result.quality.values()))


def _check_quality(trial_state: TrialState, constraints: Constraints) -> Iterator[Violation]:
    for name, limit in constraints.quality_limits.items():
        if (value := get_max_quality_limit(trial_state, name)) < limit:
            yield Violation(limit - value, f"{QUALITY_METRICS[name][1]} may be as low as {value:.3f}")


class EveEvidence(NamedTuple):
    """What the audits so far show for one metric of one secret under one threat."""

    proven: float  # no attacker exceeds it
    measured: float  # the highest end of any attacker's interval
    inconclusive_reason: str | None
    scale: float  # the metric's range

    @property
    def min_audited_limit(self) -> float:
        """The lowest limit that holds without a confirmation."""
        return self.proven if self.inconclusive_reason else min(self.proven, self.measured)


def summarize_evidence(
    audits: list[AuditResult], wiretap: WiretapChannel, secret: str, name: str
) -> EveEvidence | None:
    """Return the evidence for the limit `name`, or None if none of `audits` applies to `wiretap`."""
    if not (attacks := collect_attacks(audits, wiretap).get(secret)):
        return None
    metric, test_scores = EVE_METRICS[name], [attack.scores["test"] for attack in attacks]
    scale = 1 if name == "max_accuracy" else test_scores[0].entropy_bits
    bound = find_upper_bound(audits, wiretap, secret)
    proven = max(
        metric.get_upper_bound(bound) if bound else scale, *(metric.get_estimate(s).value for s in test_scores)
    )
    scores = [attack.scores[split] for attack in attacks for split in HELD_OUT_SPLITS]
    measured = max(metric.get_estimate(score).high for score in scores)
    if name == "max_accuracy":
        measured = max(measured, *(score.majority_accuracy for score in scores))
    return EveEvidence(proven, measured, find_inconclusive_reason(audits, wiretap, secret), scale)


def _check_eve_limit(
    trial_state: TrialState, spec: Spec, threat: str, secret: str, name: str, limit: float, evidence: Evidence
) -> Violation | PendingConfirmation | None:
    if limit == math.inf:
        return None
    metric, wiretap, audits = EVE_METRICS[name], spec.wiretaps[threat], trial_state.list_audits(spec.audit)
    subject, rounds = f"{secret} under {threat}", list_rounds(audits, wiretap)
    can_continue = evidence == "confirmed" and spec.audit.to_confirmation(len(rounds) + 1) is not None
    pending = PendingConfirmation(trial_state.trial.number, threat)
    if (summary := summarize_evidence(audits, wiretap, secret, name)) is None:
        return pending if can_continue else Violation(math.inf, f"{subject}: not audited")

    proven, measured, reason, scale = summary
    if limit >= (summary.min_audited_limit if evidence == "audited" else proven):
        return None
    if evidence == "certified":
        return Violation((proven - limit) / scale, f"{subject}: the upper bound is {proven:.3f} {metric.unit}")
    if measured > limit:
        return Violation((measured - limit) / scale, f"{subject}: up to {measured:.3f} {metric.unit}")
    can_continue = can_continue and not is_finished(rounds, secret)
    if reason:
        return pending if can_continue else Violation(math.inf, f"{subject}: the audit is inconclusive: {reason}")

    if (gain := compute_last_gain(rounds, secret, metric.get_estimate)) is None:
        return pending if can_continue else Violation(0, f"{subject}: audit.max_steps allows no confirmation")
    extrapolated = measured + EXTRAPOLATION_FACTOR * gain
    if can_continue and extrapolated + SAFE_MARGIN_FRACTION * scale > limit:
        return pending
    if extrapolated > limit:
        description = f"{subject}: {measured:.3f} {metric.unit} and still rising, possibly to {extrapolated:.3f}"
        return Violation((extrapolated - limit) / scale, description)
    return None
