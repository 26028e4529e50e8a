"""The `threats` and `audit` sections of a spec. This module does not import PyTorch."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from funnel.audit.registry import BUILT_IN_ATTACKERS, CUSTOM_ATTACKER, AttackerTraits
from funnel.channels.settings import MAX_EVES, ChannelSettings, Decibels, EveCount
from funnel.core.custom import get_basename
from funnel.core.errors import format_suggestion
from funnel.core.validation import PositiveInt, validate_ranges

BATCH_SIZE = 128
MAX_CLASSIFIER_EPOCHS = 100
MIN_RECEPTIONS = 2000  # a smaller split is transmitted several times, through new channels
MAX_CHANNEL_DRAWS = 32
MAX_SCORED_IMAGES = 20_000
AUTO_MAX_STEPS_FACTOR = 32  # times the steps of the confirmation's first round


def limit_classifier_steps(steps: int, image_count: int) -> int:
    """Return `steps`, reduced for a training split of `image_count` images on which more epochs gain nothing."""
    return min(steps, max(200, MAX_CLASSIFIER_EPOCHS * image_count // BATCH_SIZE))


def count_channel_draws(image_count: int) -> int:
    """Return how many times each of `image_count` images is transmitted when they are scored."""
    return min(MAX_CHANNEL_DRAWS, math.ceil(MIN_RECEPTIONS / image_count))


@dataclass(frozen=True)
class WiretapChannel:
    """The canonical form of a threat. Threats with equal wiretap channels share their audits."""

    channel: ChannelSettings
    snrs_db: tuple[float, ...]  # of the Eves who combine their signals, in descending order
    knows_channel: bool

    @property
    def identity(self) -> str:
        """A string that is equal for equal wiretap channels. The names of audit files depend on it."""
        return f"{self.channel.identity} {[float(snr) for snr in self.snrs_db]} {self.knows_channel}"

    def can_simulate(self, other: Self) -> bool:
        """Return whether these Eves can produce `other`'s signals, by adding noise or ignoring a signal or a gain."""
        return (
            self.channel.identity == other.channel.identity
            and self.knows_channel >= other.knows_channel
            and len(self.snrs_db) >= len(other.snrs_db)
            and all(snr >= other_snr for snr, other_snr in zip(self.snrs_db, other.snrs_db, strict=False))
        )


def compute_sharing_factor(condition_count: int) -> float:
    """Return by how much attackers' steps grow if they are shared. Without that, they find less at the highest SNR."""
    return 1 + math.log2(condition_count) / 4


def group_wiretaps(wiretaps: Iterable[WiretapChannel]) -> list[tuple[WiretapChannel, ...]]:
    """Return `wiretaps` in groups that can share one set of attackers: those who know the gains, and the others."""
    groups: dict[bool, tuple[WiretapChannel, ...]] = {}
    for wiretap in wiretaps:
        groups[wiretap.knows_channel] = (*groups.get(wiretap.knows_channel, ()), wiretap)
    return list(groups.values())


@dataclass(frozen=True, kw_only=True)
class Threat:
    """The eavesdroppers against whom leakage is measured."""

    eve_snr_db: Decibels | tuple[Decibels, ...] = 15.0  # one value for all Eves, or one for each
    eves: EveCount | None = None
    colluding: bool = False
    knows_channel: bool = True
    channel: ChannelSettings | None = None  # the default is Bob's

    def __post_init__(self) -> None:
        validate_ranges(self)
        if not 1 <= len(self.snrs_db) <= MAX_EVES or self.eves not in (None, len(self.snrs_db)):
            raise ValueError(f"eve_snr_db: lists {len(self.snrs_db)} SNRs; give one for each Eve")

    @property
    def snrs_db(self) -> tuple[float, ...]:
        """The SNR of each Eve."""
        return self.eve_snr_db if isinstance(self.eve_snr_db, tuple) else (self.eve_snr_db,) * (self.eves or 1)

    def to_wiretap(self, bob_channel: ChannelSettings) -> WiretapChannel:
        # The leakage to Eves who do not collude is the leakage to the one with the highest SNR.
        snrs_db = sorted(self.snrs_db, reverse=True)[: None if self.colluding else 1]
        return WiretapChannel(self.channel or bob_channel, tuple(snrs_db), self.knows_channel)


@dataclass(frozen=True, kw_only=True)
class AttackerSettings:
    """One attacker: a built-in kind, or a user's `module:Class`."""

    kind: str
    steps: PositiveInt | None = None  # the default is the kind's fraction of `audit.steps`
    model: str | None = None  # pretrained: a name on Hugging Face, or a directory
    args: dict[str, Any] = field(default_factory=dict)  # for a user's class

    def __post_init__(self) -> None:
        validate_ranges(self)
        if not self.is_custom and self.kind not in BUILT_IN_ATTACKERS:
            suggestion = format_suggestion(self.kind, BUILT_IN_ATTACKERS)
            raise ValueError(f"kind: no attacker is called {self.kind!r}. {suggestion}")
        if (self.kind == "pretrained") != (self.model is not None):
            raise ValueError("model: is required with `kind: pretrained`, and invalid with any other kind")
        if self.args and not self.is_custom:
            raise ValueError(f"args: only a custom class takes arguments, and {self.kind} is built in")

    @property
    def is_custom(self) -> bool:
        return ":" in self.kind

    @property
    def name(self) -> str:
        return get_basename(self.model or self.kind)

    @property
    def identity(self) -> str:
        """A string that is equal for attackers that differ only in their steps, or in the path of their file."""
        return f"{self.name} {sorted(self.args.items())}"

    @property
    def traits(self) -> AttackerTraits:
        return CUSTOM_ATTACKER if self.is_custom else BUILT_IN_ATTACKERS[self.kind]


@dataclass(frozen=True, kw_only=True)
class AuditSettings:
    """The attackers of a full audit, and their budget. A step is one batch of 128 images."""

    attackers: tuple[AttackerSettings, ...] = tuple(
        AttackerSettings(kind=kind) for kind in ("dense", "convnet", "reconstructor")
    )
    steps: PositiveInt = 600
    classifier_steps: PositiveInt = 4000
    max_steps: PositiveInt | None = None  # of a round of the confirmation; None is written `auto`

    def __post_init__(self) -> None:
        validate_ranges(self)
        if not self.attackers:
            raise ValueError("attackers: must list at least one attacker")

    @property
    def custom_classes(self) -> set[str]:
        return {attacker.kind for attacker in self.attackers if attacker.is_custom}

    def get_attacker_steps(self, attacker: AttackerSettings) -> int:
        return attacker.steps or math.ceil(self.steps * attacker.traits.step_fraction)

    def scale_steps(self, factor: float) -> Self:
        """Return a copy in which every attacker has `factor` times as many steps."""
        attackers = (replace(a, steps=math.ceil(factor * self.get_attacker_steps(a))) for a in self.attackers)
        return replace(self, attackers=tuple(attackers))

    def to_quick(self) -> Self:
        """Return the settings of the quick audit: the most efficient attacker, with an eighth of the steps."""
        return replace(self, attackers=(AttackerSettings(kind="reconstructor"),), steps=max(1, self.steps // 8))

    def to_confirmation(self, round_number: int) -> Self | None:
        """Return the settings of a round of the confirmation, from 1, or None if its steps would exceed `max_steps`.

        Each round doubles the steps. Whatever these settings are, no round is weaker than `DEFAULT_AUDIT`.
        """
        first_steps, factor = max(self.steps, DEFAULT_AUDIT.steps), 2 ** (round_number - 1)
        if factor * first_steps > (self.max_steps or AUTO_MAX_STEPS_FACTOR * first_steps):
            return None
        first_round = replace(self, steps=first_steps)
        attackers: dict[str, AttackerSettings] = {}
        for attacker in sorted((*self.attackers, *DEFAULT_AUDIT.attackers), key=first_round.get_attacker_steps):
            attackers[attacker.identity] = replace(attacker, steps=factor * first_round.get_attacker_steps(attacker))
        return replace(
            self,
            attackers=tuple(attackers.values()),
            steps=factor * first_steps,
            classifier_steps=max(self.classifier_steps, DEFAULT_AUDIT.classifier_steps),
            max_steps=None,
        )

    def covers(self, other: "AuditSettings") -> bool:
        """Return whether these settings include each attacker of `other`, with at least as many steps."""
        return self.classifier_steps >= other.classifier_steps and all(
            any(
                attacker.identity == required.identity
                and self.get_attacker_steps(attacker) >= other.get_attacker_steps(required)
                for attacker in self.attackers
            )
            for required in other.attackers
        )


DEFAULT_AUDIT = AuditSettings()
