"""Rejects measured gains whose power is implausible for fading. They would make the stated SNRs meaningless.

An axis is numbered as in the user's file. Invalid gains raise `ValueError`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MIN_MEDIAN_DB, MIN_DECILE_DB = -8, -22  # relative to the mean; Rayleigh fading on one antenna has -1.6 and -9.8
SPIKE_DB, NULL_DB = 10, -20  # of one index of an axis, relative to the median index
MAX_OUTLIER_FRACTION = 0.5
MAX_ZERO_FRACTION = 0.1  # of one antenna's gains
MIN_VALUES_PER_SCALE = 4  # with fewer, a normalisation would remove the fading too

type Powers = NDArray[np.floating[Any]]


def to_decibels(ratio: Any) -> Any:
    return 10 * np.log10(np.maximum(ratio, 1e-30))


def compute_profile(power: Powers, axis: int) -> Powers:
    """Return the mean power at each index of `axis`."""
    return np.asarray(power.mean(tuple(other for other in range(power.ndim) if other != axis)))


def find_widest_axis(power: Powers, antenna_axis: int) -> tuple[int, float]:
    """Return the axis of samples along which the mean power varies most, and its range in dB."""
    ranges = {}
    for axis in set(range(power.ndim)) - {antenna_axis}:
        profile = compute_profile(power, axis)
        ranges[axis] = float(np.ptp(to_decibels(np.quantile(profile[profile > 0], [0.05, 1]))))
    return max(ranges.items(), key=lambda item: item[1])


def normalize_path_loss(gains: NDArray[Any], antenna_axis: int) -> NDArray[Any]:
    """Return `gains` with the same mean power at each index of the axis along which it varies most."""
    axis, _ = find_widest_axis(power := np.abs(gains) ** 2, antenna_axis)
    if gains.size < MIN_VALUES_PER_SCALE * gains.shape[axis]:
        raise ValueError(
            f"path_loss: normalize needs {MIN_VALUES_PER_SCALE} gains at each index of axis {axis}; use keep"
        )
    scales = np.sqrt(compute_profile(power, axis))
    return np.asarray(np.moveaxis(np.moveaxis(gains, axis, -1) / np.where(scales > 0, scales, 1), -1, axis))


def validate_gain_power(gains: NDArray[Any], antenna_axis: int, file_indices: list[NDArray[np.int64]]) -> None:
    """`file_indices` has, for each axis, the indices in the file of those that remain in `gains`."""
    power = np.abs(gains) ** 2
    vectors = np.moveaxis(power, antenna_axis, -1).reshape(-1, gains.shape[antenna_axis])
    vectors = vectors[vectors.any(1)]
    decile_db, median_db = to_decibels(np.quantile(vectors.mean(1), [0.1, 0.5]) / vectors.mean())
    keep_advice = "To use the gains as they are, set the channel's path_loss to keep"

    antenna_db = to_decibels(vectors.mean(0) / vectors.mean(0).max())
    if (is_padding := (antenna_db < NULL_DB) | ((vectors == 0).mean(0) > MAX_ZERO_FRACTION)).any():
        raise ValueError(
            f"the antennas {file_indices[antenna_axis][is_padding].tolist()} are often zero or weak, like padding. "
            f"To omit them, set the channel's drop_axis to {antenna_axis} and list them in drop_indices. {keep_advice}"
        )
    problem = (
        f"the median gain is {median_db:.1f} dB relative to the mean, and the lowest tenth below {decile_db:.1f} dB"
    )
    widest_axis, range_db = find_widest_axis(power, antenna_axis)
    profile = compute_profile(power, widest_axis)
    profile_db = to_decibels(profile / np.median(profile[profile > 0]))
    is_outlier = (profile > 0) & ((profile_db > SPIKE_DB) | (profile_db < NULL_DB))
    # Outliers are set apart from the other indices. In contrast, path loss is a continuum.
    has_outliers = (
        0 < is_outlier.mean() < MAX_OUTLIER_FRACTION and np.ptp(profile_db[(profile > 0) & ~is_outlier]) < -NULL_DB
    )
    if has_outliers and (median_db < MIN_MEDIAN_DB or power.size >= 100 * len(profile)):
        raise ValueError(
            f"{problem}, and the indices {file_indices[widest_axis][is_outlier].tolist()} of axis {widest_axis} are "
            "far stronger or weaker than the others, as null subcarriers are. To omit them, set the channel's "
            f"drop_axis to {widest_axis} and list them in drop_indices. {keep_advice}"
        )
    if median_db < MIN_MEDIAN_DB or decile_db < MIN_DECILE_DB:
        raise ValueError(
            f"{problem}, so many receivers would be far below the stated SNR. The power varies by {range_db:.0f} dB "
            f"along axis {widest_axis}. If that axis has an impulse response's paths, set the channel's path_axis to "
            f"{widest_axis}. If it has null subcarriers, use drop_axis and drop_indices. "
            f"If it has users or positions, set path_loss to normalize. {keep_advice}"
        )
