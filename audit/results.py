"""The results of audits. Field names are the keys of stored JSON. This module does not import PyTorch."""

from dataclasses import dataclass, field
from typing import Literal

from funnel.audit.settings import WiretapChannel

HeldOutSplit = Literal["search", "test"]
HELD_OUT_SPLITS: tuple[HeldOutSplit, ...] = ("search", "test")


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% confidence interval, which covers sampling error and not stronger attackers."""

    value: float
    low: float
    high: float

    @property
    def interval(self) -> tuple[float, float]:
        return self.low, self.high


@dataclass(frozen=True)
class Quality:
    """The quality of Bob's images on one split."""

    ssim: Estimate
    ssim_p5: Estimate
    psnr: Estimate
    metrics: dict[str, Estimate] = field(default_factory=dict)  # of the spec's `metrics`


@dataclass(frozen=True)
class Score:
    """One attacker's performance on one split."""

    bits: Estimate
    best_tenth_bits: Estimate  # in the top decile of Eve's SNR
    accuracy: Estimate
    majority_accuracy: float
    entropy_bits: float
    balanced_accuracy: float | None = None  # the mean recall of the classes; None in the first release's results


@dataclass(frozen=True)
class UpperBound:
    """Values that no attacker can exceed on one secret, each at the high end of its 95% interval."""

    bits: float
    best_tenth_bits: float
    accuracy: float


@dataclass(frozen=True)
class AttackResult:
    """One attacker's result on one secret."""

    attacker: str
    secret: str
    scores: dict[HeldOutSplit, Score]
    still_improving: bool
    seconds: float
    confusion: list[list[int]] | None  # counts by true and predicted class on the test split; None for many classes


@dataclass(frozen=True)
class AuditResult:
    """The results of all attackers on one link, through one wiretap channel."""

    wiretap: WiretapChannel
    attacks: list[AttackResult]
    conclusive: dict[str, bool]  # by secret: whether every check of the audit passed
    failed_checks: dict[str, list[str]] = field(default_factory=dict)  # by secret: why it is inconclusive
    upper_bounds: dict[str, UpperBound] = field(default_factory=dict)  # by secret, where the link allows one
    confirmation_round: int = 0  # from 1 for a round of the confirmation audit
