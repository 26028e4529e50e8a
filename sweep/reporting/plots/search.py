"""Plots a search: the effect of each parameter, and the growth of the hypervolume."""

import math

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from funnel.sweep.analysis.quality_axis import QualityAxis
from funnel.sweep.analysis.rows import compute_hypervolume_history, list_rows
from funnel.sweep.reporting.plots import style
from funnel.sweep.spec.model import Range
from funnel.sweep.state.repository import SweepState

PARAMETERS_PER_ROW = 3


def plot_parameters(state: SweepState) -> Figure:
    """Plot SSIM and leakage, which both lie in [0, 1], against each parameter."""
    rows = [row for row in list_rows(state) if row.role is None]
    names = list(dict.fromkeys(name for row in rows for name in row.params)) or ["w"]
    row_count, column_count = math.ceil(len(names) / PARAMETERS_PER_ROW), min(len(names), PARAMETERS_PER_ROW)
    figure, subplots = style.create_figure(row_count, column_count, (7.2, 0.8 + 2.1 * row_count))
    for axes, name in zip(subplots, names, strict=False):
        param_rows = sorted((row for row in rows if name in row.params), key=lambda row: str(row.params[name]))
        is_numeric = all(type(row.params[name]) in (int, float) for row in param_rows)
        x = [row.params[name] if is_numeric else style.escape_label(row.params[name]) for row in param_rows]
        axes.plot(x, [row.ssim for row in param_rows], "o", markersize=4, color=style.get_color(0))
        axes.plot(x, [row.leakage_fraction for row in param_rows], "v", markersize=4, color=style.get_color(1))
        axes.set(xlabel=style.escape_label(name), ylim=(-0.04, 1.04))
        domain = state.spec.search.get(name)
        if isinstance(domain, Range) and domain.log and x and all(float(value) > 0 for value in x):
            axes.set(xscale="log", xlim=(min(domain.low, *map(float, x)) / 1.5, 1.5 * max(domain.high, *map(float, x))))
            axes.xaxis.set(major_formatter="{x:g}", minor_formatter="", major_locator=_choose_log_ticks(domain))
        elif is_numeric:
            axes.locator_params("x", nbins=4, integer=all(type(value) is int for value in x))
    for axes in subplots[len(names) :]:
        axes.remove()
    labels = ["Bob's SSIM", style.escape_label(f"fraction of H(S) leaked to {state.spec.objective_threat}")]
    figure.legend(subplots[0].lines, labels, loc="outside upper center", ncols=2, frameon=False)
    return figure


def _choose_log_ticks(domain: Range) -> LogLocator:
    return LogLocator(subs=(1, 2, 5) if domain.high < 50 * domain.low else (1,), numticks=5)


def plot_hypervolume(state: SweepState) -> Figure:
    figure, (axes,) = style.create_figure(size=(6.4, 3.2))
    quality_label = QualityAxis.from_metadata(state.metadata).label
    for index, threat in enumerate(state.spec.threats):
        times, hypervolumes = zip(*compute_hypervolume_history(state, threat), strict=True)
        minutes = [seconds / 60 for seconds in (*times, max(state.elapsed_seconds, math.ulp(1)))]
        color, label = style.get_color(index), style.escape_label(threat)
        axes.step(minutes, (*hypervolumes, hypervolumes[-1]), where="post", color=color, label=label)
    axes.set(xlabel="Elapsed minutes", ylabel=style.escape_label(f"Hypervolume ({quality_label} × fraction of H(S))"))
    axes.legend(frameon=False)
    return figure
