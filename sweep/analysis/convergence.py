"""Decides from the rounds of a confirmation audit whether it has converged.

Each round continues the attackers for twice the steps of the previous one. `audits` are one link's, from the shortest
to the longest.
"""

from collections.abc import Callable, Sequence

from funnel.audit.results import HELD_OUT_SPLITS, AuditResult, Estimate, Score
from funnel.audit.settings import WiretapChannel

type ScoreMetric = Callable[[Score], Estimate]

CONVERGED_GAIN_BITS = 0.02


def list_rounds(audits: Sequence[AuditResult], wiretap: WiretapChannel) -> list[AuditResult]:
    return [audit for audit in audits if audit.confirmation_round and audit.wiretap.identity == wiretap.identity]


def compute_last_gain(rounds: Sequence[AuditResult], secret: str, get_metric: ScoreMetric) -> float | None:
    """Return the most that the last doubling changed a metric on either held-out split, or None before two rounds.

    A decrease counts too, because a failed attack does not show convergence.
    """
    if len(rounds) < 2:
        return None
    gains = []
    for split in HELD_OUT_SPLITS:
        previous, last = (
            max(get_metric(attack.scores[split]).value for attack in audit.attacks if attack.secret == secret)
            for audit in rounds[-2:]
        )
        gains.append(abs(last - previous))
    return max(gains)


def has_converged(rounds: Sequence[AuditResult], secret: str) -> bool:
    gain = compute_last_gain(rounds, secret, lambda score: score.bits)
    return gain is not None and gain <= CONVERGED_GAIN_BITS and rounds[-1].conclusive[secret]


def is_finished(rounds: Sequence[AuditResult], secret: str) -> bool:
    """Return whether no further round runs: the rounds have converged, or two have left the audit inconclusive."""
    return has_converged(rounds, secret) or (len(rounds) >= 2 and not rounds[-1].conclusive[secret])
