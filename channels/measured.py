"""Measured gains: read once from a user's file, normalised, and cached under their fingerprint."""

import hashlib
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from funnel.channels.gain_checks import normalize_path_loss, to_decibels, validate_gain_power
from funnel.channels.gain_files import read_gain_array
from funnel.channels.settings import ChannelSettings
from funnel.core.cache import get_cache_directory
from funnel.core.files import open_atomically, wrap_read_errors

MIN_VECTORS = 10
MAX_VECTORS = 1_000_000  # a longer recording is subsampled evenly
HELD_OUT_FRACTION = 0.3


def cache_measured_gains(channel: ChannelSettings, antenna_count: int) -> ChannelSettings:
    """Write a measured channel's gains to the cache, and return `channel` with their fingerprint."""
    if channel.gains is None:
        return channel
    with wrap_read_errors(path := Path(channel.gains)):
        gains = _extract_vectors(read_gain_array(path, channel.variable), channel, antenna_count)
    channel = replace(channel, fingerprint=hashlib.sha256(gains.tobytes()).hexdigest()[:16])
    with open_atomically(get_gains_cache_path(channel)) as file:
        np.save(file, gains)
    return channel


def get_gains_cache_path(channel: ChannelSettings) -> Path:
    return get_cache_directory() / "gains" / f"{channel.fingerprint}.npy"


def load_cached_gains(channel: ChannelSettings, held_out: bool) -> NDArray[np.complex64]:
    """Return the start of the recording or, with `held_out`, its end: `[vectors, antennas]` at a mean power of 1.

    The two parts are contiguous, not random, because adjacent measurements are nearly equal.
    """
    gains = np.load(get_gains_cache_path(channel))
    training_count = round(len(gains) * (1 - HELD_OUT_FRACTION))
    gains = gains[training_count:] if held_out else gains[:training_count]
    return np.asarray(gains / np.sqrt(np.mean(np.abs(gains) ** 2)), np.complex64)


def describe_cached_gains(channel: ChannelSettings) -> str:
    """Return the distribution of the vectors' power, which adds to each stated SNR."""
    gains = np.concatenate([load_cached_gains(channel, held_out) for held_out in (False, True)])
    low, median, high = to_decibels(np.quantile(np.mean(np.abs(gains) ** 2, 1), [0.05, 0.5, 0.95]))
    return f"{len(gains):,} vectors; median power {median:+.1f} dB, 90% between {low:+.1f} and {high:+.1f} dB"


def _extract_vectors(array: NDArray[Any], channel: ChannelSettings, antenna_count: int) -> NDArray[np.complex64]:
    """Validate `array`, and return its non-zero gain vectors, `[vectors, antennas]`."""
    array, antenna_axis, file_indices = _reduce_axes(array, channel, antenna_count)
    if array.shape[antenna_axis] != antenna_count:
        raise ValueError(
            f"antenna_axis {antenna_axis} of the shape {array.shape} has {array.shape[antenna_axis]} antennas, "
            f"but link.antennas is {antenna_count}"
        )
    if not (is_finite := np.isfinite(array)).all():
        position = tuple(int(index) for index in np.unravel_index(is_finite.argmin(), array.shape))
        raise ValueError(f"the gain at {position} is {array[position]}; every gain must be finite")
    if (vector_count := np.count_nonzero(array.any(antenna_axis))) < MIN_VECTORS:
        raise ValueError(f"it contains {vector_count} non-zero gain vectors; at least {MIN_VECTORS} are required")
    if channel.path_loss == "normalize":
        array = normalize_path_loss(array, antenna_axis)
    if channel.path_loss != "keep":
        validate_gain_power(array, antenna_axis, file_indices)
    array = np.moveaxis(array, antenna_axis, -1)
    # The longest axis (packets, users or snapshots) goes first, so that the held-out part is a range of that axis.
    vectors = np.moveaxis(array, int(np.argmax(array.shape[:-1])), 0).reshape(-1, antenna_count)
    vectors = vectors[vectors.any(1)]  # ray tracers write zeros for a blocked receiver
    vectors = vectors[:: math.ceil(len(vectors) / MAX_VECTORS)]
    return np.ascontiguousarray(vectors / np.abs(vectors).max(), np.complex64)


def _reduce_axes(
    array: NDArray[Any], channel: ChannelSettings, antenna_count: int
) -> tuple[NDArray[Any], int, list[NDArray[np.int64]]]:
    """Return the complex gains with every axis in its place, their antenna axis, and each axis's remaining indices."""
    shape, axes = array.shape, {}
    for name in ("antenna_axis", "complex_axis", "path_axis", "drop_axis"):
        axis = getattr(channel, name)
        # MATLAB drops a trailing axis of length 1.
        if name == "antenna_axis" and antenna_count == 1 and axis in (None, len(shape)):
            array, axes[name] = array[..., None], len(shape)
        elif axis is not None and not -len(shape) <= axis < len(shape):
            raise ValueError(f"{name} is {axis}, but the array's shape is {shape}")
        elif axis is not None:
            axes[name] = axis % len(shape)
    if "antenna_axis" not in axes:
        raise ValueError(f"set the channel's antenna_axis to the axis of the {antenna_count} antennas in {shape}")
    if len(reduced := [axes[name] for name in axes if name != "drop_axis"]) > len(set(reduced)):
        raise ValueError("antenna_axis, complex_axis and path_axis must differ")
    file_indices = [np.arange(length) for length in array.shape]
    if (axis := axes.get("drop_axis")) is not None:
        file_indices[axis] = np.delete(file_indices[axis], channel.drop_indices)
        array = array.take(file_indices[axis], axis)
    if (axis := axes.get("complex_axis")) is not None:
        if array.shape[axis] != 2 or np.iscomplexobj(array):
            raise ValueError(f"complex_axis must have length 2 in a real array, but this is {array.dtype} {shape}")
        array = array.take([0], axis) + 1j * array.take([1], axis)
    if not np.iscomplexobj(array):
        raise ValueError(
            f"gains must be complex numbers, not {array.dtype}. If an axis of {shape} has the real and the imaginary "
            "part, set the channel's complex_axis"
        )
    if (axis := axes.get("path_axis")) is not None:
        array = array.sum(axis, keepdims=True)
    return array, axes["antenna_axis"], file_indices
