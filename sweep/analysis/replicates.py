"""Summarises a trial's replicates, which retrain its settings from independent seeds.

The trial itself is not part of the summary: it was selected for its result, so that result is biased.
"""

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from funnel.sweep.analysis.metrics import LinkMetrics


@dataclass(frozen=True)
class Spread:
    mean: float
    std: float | None  # the sample standard deviation; None for one value

    @classmethod
    def from_values(cls, values: Iterable[float]) -> Self:
        sample = list(values)
        return cls(statistics.fmean(sample), statistics.stdev(sample) if len(sample) > 1 else None)


@dataclass(frozen=True, kw_only=True)
class ReplicateMetrics:
    """Its field names are public."""

    trials: list[int]
    quality: dict[str, Spread]  # by metric: ssim, psnr, and each of the spec's `metrics`
    leakage_bits: dict[str, Spread]  # by secret
    leakage_fraction: Spread  # of H(S), for the secret that leaks the most in each replicate
    conclusive: bool  # whether the audit of every replicate is


def summarize_replicates(replicates: Mapping[int, LinkMetrics]) -> ReplicateMetrics:
    """Return the mean and the spread of `replicates`, which are by trial number."""
    samples = list(replicates.values())
    metric_names = [name for name in samples[0].all_metrics if all(name in m.all_metrics for m in samples)]
    return ReplicateMetrics(
        trials=list(replicates),
        quality={name: Spread.from_values(m.all_metrics[name][0] for m in samples) for name in metric_names},
        leakage_bits={
            secret: Spread.from_values(m.secrets[secret].leakage_bits for m in samples) for secret in samples[0].secrets
        },
        leakage_fraction=Spread.from_values(m.leakage_fraction for m in samples),
        conclusive=all(m.conclusive for m in samples),
    )
