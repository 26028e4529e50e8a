"""Checks that an audit applies to its own results. A failed attack proves nothing, so a failed check makes the audit
inconclusive. This module does not import PyTorch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from funnel.audit.results import HELD_OUT_SPLITS, AttackResult, HeldOutSplit, UpperBound

NOT_LEARNABLE = "no network learns the secret, even from clean images"
BOUNDS_CONTRADICT = "an attacker exceeds the upper bound"

# These are fractions of H(S).
MIN_LEARNABLE_FRACTION = 0.01
TOLERANCE_FRACTION = 0.02
MAX_GENERALIZATION_GAP_FRACTION = 0.3  # more data would recover about half of the gap
TIGHT_BRACKET_FRACTION = 0.1

MIN_TRAINING_IMAGES_PER_CLASS = 20
FANO_SLACK = 0.5  # calibration on a small split costs bits that it does not cost in accuracy


@dataclass(frozen=True, kw_only=True)
class SecretEvidence:
    """What an audit has measured for one secret."""

    attacks: list[AttackResult]
    max_information_gain: dict[HeldOutSplit, float]  # the highest interval end of any attacker, which may be negative
    training_bits: float  # the strongest attacker's, on her own training images
    training_image_count: int
    class_count: int


def list_failed_checks(
    evidence: SecretEvidence, upper_bound: UpperBound | None, measure_control_bits: Callable[[], float]
) -> list[str]:
    """Return the reason of each check that fails.

    `measure_control_bits` returns what a classifier extracts from clean images, at the low end of its interval.
    """
    search_scores = [attack.scores["search"] for attack in evidence.attacks]
    test_scores = [attack.scores["test"] for attack in evidence.attacks]
    reasons = list(dict.fromkeys(reason for split in HELD_OUT_SPLITS for reason in _check_calibration(evidence, split)))

    min_bits = MIN_LEARNABLE_FRACTION * search_scores[0].entropy_bits
    if not any(score.bits.low > min_bits for score in search_scores) and measure_control_bits() <= min_bits:
        reasons.append(NOT_LEARNABLE)

    if upper_bound and exceeds_upper_bound(evidence.attacks, upper_bound):
        reasons.append(BOUNDS_CONTRADICT)

    entropy_bits = test_scores[0].entropy_bits
    max_bits = upper_bound.bits if upper_bound else entropy_bits
    # More data cannot raise a lower bound that is already near the upper one.
    if max_bits - max(score.bits.value for score in test_scores) > TIGHT_BRACKET_FRACTION * entropy_bits:
        held_out_bits = max(score.bits.value for score in search_scores)
        if evidence.training_image_count < MIN_TRAINING_IMAGES_PER_CLASS * evidence.class_count:
            reasons.append(
                f"there are fewer than {MIN_TRAINING_IMAGES_PER_CLASS} training images per class, "
                "so an Eve with more images would learn more"
            )
        elif evidence.training_bits - held_out_bits > MAX_GENERALIZATION_GAP_FRACTION * search_scores[0].entropy_bits:
            reasons.append(
                "the attackers learn far more from their training images, so more data would raise the leakage"
            )
    return reasons


def exceeds_upper_bound(attacks: list[AttackResult], upper_bound: UpperBound) -> bool:
    scores = (attack.scores["test"] for attack in attacks)
    return any(score.bits.low > upper_bound.bits + TOLERANCE_FRACTION * score.entropy_bits for score in scores)


def _check_calibration(evidence: SecretEvidence, split: HeldOutSplit) -> Iterator[str]:
    scores = [attack.scores[split] for attack in evidence.attacks]
    entropy_bits = scores[0].entropy_bits
    tolerance = TOLERANCE_FRACTION * entropy_bits
    if evidence.max_information_gain[split] < -tolerance:
        yield "every attacker scores below a blind guess, so the calibration split is unlike the held-out ones"
    accuracy = max(score.accuracy.low for score in scores)
    implied_bits = compute_fano_bits(accuracy, entropy_bits, evidence.class_count)
    if max(score.bits.high for score in scores) < FANO_SLACK * implied_bits - tolerance:
        yield "an attacker's accuracy implies more bits than were measured (Fano's inequality)"


def compute_fano_bits(accuracy: float, entropy_bits: float, class_count: int) -> float:
    """Return the least mutual information that allows `accuracy` for a secret with `entropy_bits`."""
    error = min(1 - accuracy, 1 - 1 / class_count)
    binary_entropy = -sum(p * math.log2(p) for p in (error, 1 - error) if p > 0)
    return entropy_bits - binary_entropy - error * math.log2(class_count - 1)
