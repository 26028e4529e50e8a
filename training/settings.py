"""The `training` section of a spec, and a trial's configuration. This module does not import PyTorch."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

from annotated_types import Interval

from funnel.channels.settings import Decibels, EveCount, LinkSettings
from funnel.core.custom import ClassName, CustomClass, list_argument_paths, list_class_names
from funnel.core.validation import NonNegativeFloat, NonNegativeInt, PositiveInt, validate_ranges
from funnel.models.settings import ModelSettings

LearningRate = Annotated[float, Interval(ge=1e-12)]


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The minimax game. Its Eves are training adversaries; leakage is measured against the spec's threats."""

    steps: NonNegativeInt = 2000  # with 0, the initial link is audited as it is
    pretrain_steps: NonNegativeInt = 4000
    batch_size: PositiveInt = 32
    learning_rate: LearningRate = 8e-3
    schedule: Literal["one_cycle", "constant"] = "one_cycle"
    loss: Literal["alc", "negative_ce", "hsic"] | ClassName | CustomClass = "alc"
    w: NonNegativeFloat = 0.1
    secret_weights: dict[str, NonNegativeFloat] = field(default_factory=dict)  # factors of w; the default is 1
    alpha: NonNegativeFloat = 0.1
    eve_snr_db: Decibels = 15.0
    eves: EveCount = 3
    eve_steps: PositiveInt = 1
    eve_learning_rate: LearningRate = 2e-3
    colluding: bool = False
    knows_channel: bool = True
    bob_snr_range_db: tuple[Decibels, Decibels] | None = None  # drawn for each image, instead of link.bob_snr_db
    eve_snr_range_db: tuple[Decibels, Decibels] | None = None  # likewise instead of eve_snr_db

    def __post_init__(self) -> None:
        validate_ranges(self)

    @property
    def loss_name(self) -> str:
        return self.loss if isinstance(self.loss, str) else self.loss.kind


@dataclass(frozen=True, kw_only=True)
class TrialConfig:
    """Everything that a training run depends on, except the data and the initial weights."""

    link: LinkSettings = field(default_factory=LinkSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    training: TrainingSettings = field(default_factory=TrainingSettings)
    seed: int = 0

    @property
    def custom_classes(self) -> set[str]:
        return list_class_names(self)

    @property
    def link_classes(self) -> set[str]:
        """The classes that run whenever the link is measured or exported."""
        return list_class_names(self.link, self.model.link_networks)

    @property
    def link_sources(self) -> tuple[frozenset[str], frozenset[str]]:
        """`link_classes`, and the paths in their `args`."""
        return frozenset(self.link_classes), frozenset(list_argument_paths(self.link, self.model.link_networks))

    @property
    def starts_from_undefended_link(self) -> bool:
        return bool(self.training.pretrain_steps or self.model.weights)

    def replace_training(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied to the fields of `training`."""
        return replace(self, training=replace(self.training, **changes))

    def to_undefended(self) -> Self:
        """Return the configuration that pretrains this link: no adversary, and `pretrain_steps` unless that is 0.

        A link that has `model.weights`, or is not to be trained, is kept as it is.
        """
        is_trained = self.model.weights or not self.training.steps
        return self.replace_training(
            w=0.0, steps=0 if is_trained else self.training.pretrain_steps or self.training.steps
        )
