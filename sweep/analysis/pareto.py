"""Pareto fronts of points `(quality, leakage)`, where a higher quality and a lower leakage are better."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

type Point = tuple[float, float]


def find_front[K](points: Mapping[K, Point]) -> list[K]:
    """Return the keys of the non-dominated `points`, by descending quality. Of equal points, only the first is kept."""
    front, min_leakage = [], math.inf
    for key in sorted(points, key=lambda key: (-points[key][0], points[key][1])):
        if points[key][1] < min_leakage:
            front.append(key)
            min_leakage = points[key][1]
    return front


def compute_hypervolume[K](points: Mapping[K, Point], reference: Point) -> float:
    """Return the area that `points` dominate, and that dominates `reference`."""
    reference_quality, max_leakage = reference
    area = 0.0
    for quality, leakage in (points[key] for key in find_front(points)):
        if quality > reference_quality and leakage < max_leakage:
            area += (quality - reference_quality) * (max_leakage - leakage)
            max_leakage = leakage
    return area


def compute_hypervolume_improvement(
    candidates: NDArray[np.float64], points: NDArray[np.float64], reference_quality: float
) -> NDArray[np.float64]:
    """Return the hypervolume that each of `candidates`, `[..., 2]`, would add to `points`, `[N, 2]`.

    Quality is at most 1. Leakage is a fraction of H(S), and its reference is 1.
    """
    front = points[find_front({index: (quality, leakage) for index, (quality, leakage) in enumerate(points.tolist())})]
    improvement, low_quality = np.zeros(candidates.shape[:-1]), reference_quality
    for high_quality, leakage in [*front[::-1], (1, 1)]:
        width = (candidates[..., 0].clip(max=high_quality) - low_quality).clip(0)
        improvement += width * (leakage - candidates[..., 1]).clip(0)
        low_quality = max(low_quality, high_quality)
    return improvement


def find_knee[K](points: Mapping[K, Point]) -> K:
    """Return the key of the front's point that is nearest its ideal corner, with both axes scaled to its extent."""
    front = find_front(points)
    (max_quality, max_leakage), (min_quality, min_leakage) = points[front[0]], points[front[-1]]

    def compute_distance(key: K) -> float:
        quality, leakage = points[key]
        return math.hypot(
            (max_quality - quality) / (max_quality - min_quality or 1),
            (leakage - min_leakage) / (max_leakage - min_leakage or 1),
        )

    return min(reversed(front), key=compute_distance)  # a tie goes to the lower leakage
