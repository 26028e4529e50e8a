"""The `model` section of a spec. This module does not import PyTorch."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from annotated_types import Interval

from funnel.core.custom import CustomClass
from funnel.core.validation import validate_ranges


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The encoder and the decoder. Each is that of `architecture` unless a custom network replaces it."""

    architecture: Literal["residual", "deepjscc"] = "residual"
    width: Annotated[int, Interval(ge=1, le=4096)] = 32
    encoder: CustomClass | None = None
    decoder: CustomClass | None = None
    adversary: CustomClass | None = None
    weights: str | None = None  # the path of the link's initial weights
    weights_digest: str | None = None  # set when that file is read

    def __post_init__(self) -> None:
        validate_ranges(self)

    @property
    def link_networks(self) -> Self:
        """These settings without those that only training uses."""
        return replace(self, adversary=None, weights=None, weights_digest=None)
