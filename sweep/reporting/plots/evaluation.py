"""Plots metrics against Bob's SNR, with one curve for each bundle and channel."""

import math
from collections.abc import Sequence
from itertools import groupby

from matplotlib.figure import Figure

from funnel.sweep.analysis.metrics import AuditedPoint, QualityPoint
from funnel.sweep.analysis.quality_axis import get_metric_label
from funnel.sweep.reporting.plots import style

MISSING = (math.nan, math.nan, math.nan)  # leaves a gap in a curve


def plot_evaluation(points: Sequence[AuditedPoint | QualityPoint]) -> Figure:
    has_several_bundles = len({point.bundle for point in points}) > 1

    def get_label(point: AuditedPoint | QualityPoint) -> str:
        return style.escape_label(f"{point.bundle}, {point.channel}" if has_several_bundles else point.channel)

    labels = list(_get_estimates(points[-1]))
    figure, subplots = style.create_figure(1, len(labels), (3.4 * len(labels), 3.4))
    for index, (label, group) in enumerate(groupby(points, key=get_label)):
        snrs, estimates = zip(*((point.bob_snr_db, _get_estimates(point).values()) for point in group), strict=True)
        for axes, curve in zip(subplots, zip(*estimates, strict=True), strict=True):
            values, low, high = zip(*curve, strict=True)
            axes.plot(snrs, values, "o-", markersize=4, color=style.get_color(index), label=label)
            axes.fill_between(snrs, low, high, color=style.get_color(index), alpha=0.15, linewidth=0)
    for index, (_, group) in enumerate(groupby(points, key=get_label)):
        audited = [point for point in group if isinstance(point, AuditedPoint)]
        for axes, name in zip(
            subplots[len(points[-1].all_metrics) :], audited[0].secrets if audited else (), strict=True
        ):
            bounds = [point.secrets[name].leakage_upper_bound_bits for point in audited]
            axes.plot(
                [point.bob_snr_db for point in audited], bounds, "v:", fillstyle="none", color=style.get_color(index)
            )
            axes.set_title("solid: lower bound; dotted: upper bound", fontsize=8)
    for axes, label in zip(subplots, labels, strict=True):
        axes.set(xlabel="Bob's SNR (dB)", ylabel=style.escape_label(label))
    subplots[0].legend(frameon=False)
    return figure


def _get_estimates(point: AuditedPoint | QualityPoint) -> dict[str, tuple[float, float, float]]:
    """Return each metric's value and interval, by axis label."""
    estimates = {
        f"Bob's {get_metric_label(name)}{' (dB)' * (name == 'psnr')}": (value, *interval)
        for name, (value, interval) in point.all_metrics.items()
    }
    for name, leakage in point.secrets.items() if isinstance(point, AuditedPoint) else ():
        low, high = leakage.leakage_interval_bits
        estimates[f"Bits of {name} leaked"] = (leakage.leakage_bits, low, high) if leakage.conclusive else MISSING
    return estimates
