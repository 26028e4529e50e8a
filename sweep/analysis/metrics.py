"""Aggregates audits into reported metrics. The reported leakage is the largest that any attacker achieved.

The field names of these classes are public: they are the keys of the API's and the commands' output.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from funnel.audit.checks import BOUNDS_CONTRADICT, NOT_LEARNABLE, exceeds_upper_bound
from funnel.audit.results import AttackResult, AuditResult, HeldOutSplit, Quality, UpperBound
from funnel.audit.settings import WiretapChannel
from funnel.sweep.analysis.convergence import has_converged, list_rounds

type Interval = tuple[float, float]  # a 95% confidence interval
type AuditLevel = Literal["quick", "full"]


@dataclass(frozen=True, kw_only=True)
class LeakageMetrics:
    """The leakage of one secret under one threat, to the strongest attacker."""

    secret: str
    entropy_bits: float
    leakage_bits: float
    leakage_interval_bits: Interval
    leakage_upper_bound_bits: float  # no attacker can exceed it; it is `entropy_bits` if nothing lower is proven
    best_tenth_bits: float
    best_tenth_interval_bits: Interval
    accuracy: float
    accuracy_interval: Interval
    balanced_accuracy: float | None
    majority_accuracy: float
    attacker: str
    still_improving: bool
    confirmed: bool
    conclusive: bool
    inconclusive_reason: str | None

    @property
    def leakage_fraction(self) -> float:
        return self.leakage_bits / self.entropy_bits


@dataclass(frozen=True, kw_only=True)
class QualityMetrics:
    ssim: float
    ssim_interval: Interval
    ssim_p5: float
    ssim_p5_interval: Interval
    psnr: float
    psnr_interval: Interval
    metrics: dict[str, float]  # the spec's, by name
    metric_intervals: dict[str, Interval]

    @property
    def all_metrics(self) -> dict[str, tuple[float, Interval]]:
        """The value and the interval of SSIM, of PSNR and of each of `metrics`."""
        standard = {"ssim": (self.ssim, self.ssim_interval), "psnr": (self.psnr, self.psnr_interval)}
        return standard | {name: (value, self.metric_intervals[name]) for name, value in self.metrics.items()}


@dataclass(frozen=True, kw_only=True)
class LinkMetrics(LeakageMetrics, QualityMetrics):
    """A link under one threat. The inherited leakage is that of the secret with the largest `leakage_fraction`."""

    threat: str
    audit: AuditLevel
    secrets: dict[str, LeakageMetrics]


@dataclass(frozen=True, kw_only=True)
class ChannelCondition:
    bundle: str
    channel: str
    bob_snr_db: float


@dataclass(frozen=True, kw_only=True)
class QualityPoint(QualityMetrics, ChannelCondition):
    """A point of an evaluation without an audit."""


@dataclass(frozen=True, kw_only=True)
class AuditedPoint(LinkMetrics, ChannelCondition):
    """A point of an evaluation on the spec's data."""

    eve_snr_db: float


def build_quality_metrics(quality: Quality) -> QualityMetrics:
    return QualityMetrics(
        ssim=quality.ssim.value,
        ssim_interval=quality.ssim.interval,
        ssim_p5=quality.ssim_p5.value,
        ssim_p5_interval=quality.ssim_p5.interval,
        psnr=quality.psnr.value,
        psnr_interval=quality.psnr.interval,
        metrics={name: estimate.value for name, estimate in quality.metrics.items()},
        metric_intervals={name: estimate.interval for name, estimate in quality.metrics.items()},
    )


def collect_attacks(audits: Iterable[AuditResult], wiretap: WiretapChannel) -> dict[str, list[AttackResult]]:
    """Return, by secret, every attack that the Eves of `wiretap` can simulate, including a weaker threat's."""
    attacks: dict[str, list[AttackResult]] = {}
    for audit in audits:
        for attack in audit.attacks if wiretap.can_simulate(audit.wiretap) else ():
            attacks.setdefault(attack.secret, []).append(attack)
    return attacks


def find_strongest_attack(attacks: list[AttackResult], split: HeldOutSplit) -> AttackResult:
    return max(attacks, key=lambda attack: (attack.scores[split].bits.value, attack.scores[split].bits.high))


def find_upper_bound(audits: list[AuditResult], wiretap: WiretapChannel, secret: str) -> UpperBound | None:
    """Return the lowest bounds under `wiretap`. A bound for Eves who can simulate these applies to these too.

    All of a link's bounds assume one signal model, so none is valid if any attack contradicts one.
    """
    applicable = [audit for audit in audits if secret in audit.upper_bounds and audit.wiretap.can_simulate(wiretap)]
    if not applicable or any(_is_bound_contradicted(audit, audits) for audit in audits):
        return None
    lowest = min(applicable, key=lambda audit: audit.upper_bounds[secret].bits)
    if wiretap.knows_channel:
        return lowest.upper_bounds[secret]
    # Eves who know no gains do not rank their receptions by SNR, so the top decile's bound does not apply to them.
    entropy_bits = next(attack.scores["test"].entropy_bits for attack in lowest.attacks if attack.secret == secret)
    return replace(lowest.upper_bounds[secret], best_tenth_bits=entropy_bits)


def _is_bound_contradicted(audit: AuditResult, audits: list[AuditResult]) -> bool:
    """Return whether `audit` discarded a bound, or an applicable attack in `audits` exceeds one that it kept."""
    attacks = collect_attacks(audits, audit.wiretap)
    return any(BOUNDS_CONTRADICT in reasons for reasons in audit.failed_checks.values()) or any(
        exceeds_upper_bound(attacks[secret], bound) for secret, bound in audit.upper_bounds.items()
    )


def find_inconclusive_reason(audits: list[AuditResult], wiretap: WiretapChannel, secret: str) -> str | None:
    """Return why the longest of `audits` under `wiretap` is inconclusive, or None if it is not."""
    applicable = [audit for audit in audits if wiretap.can_simulate(audit.wiretap)]
    decisive = [audit for audit in applicable if audit.wiretap.identity == wiretap.identity] or applicable
    if decisive[-1].conclusive[secret]:
        return None
    reasons = decisive[-1].failed_checks.get(secret, [NOT_LEARNABLE])  # the first release had no other check
    if any(audit.conclusive[secret] for audit in audits):  # some audit has shown that the secret is learnable
        reasons = [reason for reason in reasons if reason != NOT_LEARNABLE]
    return "; ".join(reasons) or None


def aggregate_leakage(
    audits: list[AuditResult], wiretap: WiretapChannel, split: HeldOutSplit
) -> dict[str, LeakageMetrics]:
    """Return the leakage of each secret under `wiretap`. It is empty if none of `audits` applies."""
    leakage, rounds = {}, list_rounds(audits, wiretap)
    for secret, attacks in collect_attacks(audits, wiretap).items():
        strongest = find_strongest_attack(attacks, split)
        score = strongest.scores[split]
        top_decile = max((attack.scores[split].best_tenth_bits for attack in attacks), key=lambda bits: bits.value)
        upper_bound = find_upper_bound(audits, wiretap, secret)
        reason = find_inconclusive_reason(audits, wiretap, secret)
        is_confirmed = has_converged(rounds, secret)
        leakage[secret] = LeakageMetrics(
            secret=secret,
            entropy_bits=score.entropy_bits,
            leakage_bits=score.bits.value,
            leakage_interval_bits=score.bits.interval,
            leakage_upper_bound_bits=max(upper_bound.bits, score.bits.value) if upper_bound else score.entropy_bits,
            best_tenth_bits=top_decile.value,
            best_tenth_interval_bits=top_decile.interval,
            accuracy=score.accuracy.value,
            accuracy_interval=score.accuracy.interval,
            balanced_accuracy=score.balanced_accuracy,
            majority_accuracy=score.majority_accuracy,
            attacker=strongest.attacker,
            still_improving=strongest.still_improving and not is_confirmed,
            confirmed=is_confirmed,
            conclusive=reason is None,
            inconclusive_reason=reason,
        )
    return leakage


def build_link_metrics(
    quality: Quality, secrets: dict[str, LeakageMetrics], threat: str, audit: AuditLevel
) -> LinkMetrics:
    worst = max(secrets.values(), key=lambda leakage: leakage.leakage_fraction)
    reason = next((leakage.inconclusive_reason for leakage in secrets.values() if not leakage.conclusive), None)
    is_confirmed = all(leakage.confirmed for leakage in secrets.values())
    worst = replace(worst, confirmed=is_confirmed, conclusive=reason is None, inconclusive_reason=reason)
    return LinkMetrics(
        **vars(build_quality_metrics(quality)), **vars(worst), threat=threat, audit=audit, secrets=secrets
    )
