"""Finds the pixel value of white. Files do not state it: a 16-bit one often has 10 or 12 significant bits."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from funnel.core.errors import InputError

WHITE_LEVELS = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
MAX_OVERSHOOT = 0.1  # of the white level; resampling overshoots, and some data is scaled to 4,096 instead of 4,095
MAX_DARK_VALUE, DARK_QUANTILE = 16, 0.9


class PixelRange(NamedTuple):
    low: float
    high: float
    is_float: bool

    @classmethod
    def from_pixels(cls, pixels: NDArray[Any]) -> Self:
        low, high = float(pixels.min()), float(pixels.max())
        if not np.isfinite(low + high):
            raise ValueError(f"its pixels range from {low} to {high}")
        return cls(low, high, pixels.dtype.kind == "f")

    def merge(self, other: Self) -> Self:
        return type(self)(min(self.low, other.low), max(self.high, other.high), self.is_float or other.is_float)


@dataclass(frozen=True)
class WhiteLevels:
    eight_bit: float = 255
    high_depth: float = 255  # of every other type

    def scale_pixels(self, pixels: NDArray[Any]) -> NDArray[np.uint8]:
        white_level = self.eight_bit if pixels.dtype == np.uint8 else self.high_depth
        if pixels.dtype == np.uint8 and white_level == 255:
            return pixels
        return np.asarray((pixels / white_level * 255).clip(0, 255).round(), np.uint8)


def infer_white_level(pixel_range: PixelRange | None, stated_level: float | None = None) -> float:
    """Return `stated_level`, or else the lowest usual one that fits `pixel_range`, which is None for 8-bit pixels."""
    if pixel_range is None:
        if stated_level and stated_level > 255:
            raise InputError(
                f"data.white_level: is {stated_level:g}, but the images have 8 bits. Pillow reads only the high "
                "bytes of a 16-bit colour file; for those, set data.source to a function that returns arrays."
            )
        return stated_level or 255
    description = f"The pixels range from {pixel_range.low:g} to {pixel_range.high:g}"
    if pixel_range.low < (-MAX_OVERSHOOT * pixel_range.high if pixel_range.is_float else 0):
        raise InputError(
            f"{description}, but black must be 0. Set data.source to a function that returns them shifted, "
            "and without any normalisation."
        )
    fitting_levels = (level for level in WHITE_LEVELS if pixel_range.high <= level * (1 + MAX_OVERSHOOT))
    if (level := stated_level or next(fitting_levels, None)) is None:
        raise InputError(f"{description}. Set data.white_level to the value of white.")
    return level


def validate_brightness(brightest_values: NDArray[np.uint8], white_level: float, subset: str) -> None:
    """Raise `InputError` if nearly all of `subset` is nearly black. A blank image would then have an SSIM near 1."""
    if (value := np.quantile(brightest_values, DARK_QUANTILE)) <= MAX_DARK_VALUE:
        raise InputError(
            f"If white is {white_level:g}, {DARK_QUANTILE:.0%} of {subset} are nearly black: they have no pixel "
            f"above {value * white_level / 255:.4g}. Set data.white_level to the value of white or, if "
            "the images have different ones, data.source to a function that scales them."
        )
