"""Pure functions that decide how much auditing a trial gets.

Further attacks can only raise a trial's leakage. A trial that is dominated after the quick audit can therefore be on
no front, and needs no full audit.
"""

from collections.abc import Collection
from typing import Literal

from funnel.sweep.analysis.objectives import TrialObjectives
from funnel.sweep.analysis.pareto import find_front

type AuditDecision = Literal["quick", "full", "skip"]

QUICK_AUDIT_COST_FRACTION = 0.2  # of a full audit


def is_quick_audit_economical(audited: Collection[TrialObjectives], skipped_count: int) -> bool:
    """Return whether enough trials have been dominated for quick audits to save more than they cost.

    `audited` has the fully audited trials, and `skipped_count` counts those whose full audit was skipped.
    """
    points = {
        index: (trial.quality_score, max(trial.leakage_fractions.values())) for index, trial in enumerate(audited)
    }
    return len(find_front(points)) < (1 - QUICK_AUDIT_COST_FRACTION) * (len(audited) + skipped_count)


def decide_audit(
    trial: TrialObjectives,
    audited: Collection[TrialObjectives],
    *,
    min_ssim: float,
    prefers_quick: bool,
    has_quick_audit: bool,
) -> AuditDecision:
    """Return the next audit of `trial`, or "skip" if it is below `min_ssim` or one of `audited` dominates it.

    `prefers_quick` says whether a quick audit should come first, and `has_quick_audit` whether the trial has had it
    under every threat. Every trial gets at least the quick audit.
    """
    competitors = [other for other in audited if other.quality_score >= trial.quality_score] if prefers_quick else []
    is_below_min_ssim = trial.ssim < min_ssim
    if not has_quick_audit and (competitors or is_below_min_ssim):
        return "quick"
    if is_below_min_ssim or any(competitor.dominates(trial) for competitor in competitors):
        return "skip"
    return "full"
