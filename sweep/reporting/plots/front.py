"""Plots Pareto fronts as a static figure."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from funnel.core.errors import InputError
from funnel.sweep.analysis.rows import Row
from funnel.sweep.reporting.plots import style
from funnel.sweep.reporting.plots.series import FrontSeries
from funnel.sweep.state.repository import SweepState
from funnel.sweep.state.session import describe_problem

MAX_LABELED_POINTS = 25
LABEL_WIDTH_FRACTION, LABEL_HEIGHT_FRACTION = 0.05, 0.03  # of the axes


def list_front_series(states: Sequence[SweepState], threat: str | None) -> list[FrontSeries]:
    """Return each sweep's front. Its name says in which respects its problem differs from another's."""
    problems = [describe_problem(state.metadata) for state in states]
    differing = [key for key in problems[0] if any(problem[key] != problems[0][key] for problem in problems)]
    fronts = []
    for state, problem in zip(states, problems, strict=True):
        series, differences = FrontSeries.from_state(state, threat), ", ".join(f"{k} {problem[k]}" for k in differing)
        fronts.append(replace(series, name=f"{series.name} ({differences})") if differences else series)
    if len({series.has_several_secrets for series in fronts if series.rows}) > 1:
        raise InputError("a sweep with one secret and a sweep with several have different axes, so cannot share a plot")
    if len(labels := {series.axis.label for series in fronts}) > 1:
        raise InputError(
            f"the sweeps' `quality_metric` differs ({', '.join(sorted(labels))}), so they cannot share a plot"
        )
    return fronts


def save_front_plot(fronts: Sequence[FrontSeries], figure: Figure, path: Path) -> None:
    """Write `figure` to `path` or, if that is an HTML file, an interactive plot of its `fronts`."""
    style.validate_suffix(path, (*style.STATIC_SUFFIXES, ".html"))
    if path.suffix.lower() != ".html":
        style.save_figure(figure, path)
    else:
        from funnel.sweep.reporting.plots.interactive import save_interactive_fronts  # Plotly is slow to import

        save_interactive_fronts(fronts, path)


def plot_fronts(fronts: Sequence[FrontSeries]) -> Figure:
    """Overlay `fronts`. A single one is drawn with its other trials and its co-trained values."""
    figure, (axes,) = style.create_figure()
    for index, series in enumerate(fronts):
        _draw_front(
            axes, series, f"{style.escape_label(series.name)}: " if len(fronts) > 1 else "", style.get_color(index)
        )
    if len(fronts) == 1:
        _draw_details(axes, fronts[0])
    axes.plot(*fronts[0].time_sharing_line, "--", color=style.GRAY, linewidth=1, label="dropping images at random")
    axes.set(xlabel=fronts[0].x_label, ylabel=style.escape_label(fronts[0].y_label), yinverted=fronts[0].axis.sign < 0)
    axes.set_title(style.escape_label("\n".join(dict.fromkeys(series.title for series in fronts))), fontsize=10)
    handles, labels = axes.get_legend_handles_labels()
    handle_by_label = dict(zip(labels, handles, strict=True))
    axes.legend(handle_by_label.values(), handle_by_label.keys(), frameon=False, fontsize=8, loc="lower right")
    return figure


def _draw_front(axes: Axes, series: FrontSeries, label_prefix: str, color: str) -> None:
    _draw_rows(
        axes, series, series.front_rows, f"{label_prefix}audited front (a lower bound)", "o-", markersize=4, color=color
    )
    for row in series.front_rows:
        low, high = (series.get_x(row, bits) for bits in row.leakage_interval_bits)
        axes.hlines(series.axis.get_value(row), low, high, color=color)
        axes.vlines(series.get_x(row), *series.axis.get_interval(row), color=color)
    upper_bound_label = f"{label_prefix}upper bound"
    axes.plot(*series.upper_bound_line, "<:", markersize=4, fillstyle="none", color=color, label=upper_bound_label)
    _draw_rows(axes, series, series.inconclusive_rows, "inconclusive", "k", marker="$?$", linestyle="", markersize=8)
    _draw_rows(axes, series, series.undefended_rows, "undefended", "ks", markersize=9, fillstyle="none")
    _draw_rows(axes, series, series.baseline_rows, "baseline", "k*", markersize=10)
    for row in series.baseline_rows:
        position = series.get_x(row), series.axis.get_value(row)
        axes.annotate(
            style.escape_label(row.baseline), position, (-7, 5), textcoords="offset points", fontsize=8, ha="right"
        )
    for x, y in series.replicate_spreads:
        label = f"{label_prefix}replicates: mean ± standard deviation"
        axes.errorbar(x.mean, y.mean, y.std, x.std, "s", color=color, markersize=3, capsize=3, alpha=0.55, label=label)


def _draw_details(axes: Axes, series: FrontSeries) -> None:
    _draw_rows(axes, series, series.knee_rows, "knee", "kD", markersize=9, fillstyle="none")
    _draw_rows(axes, series, series.dominated_rows, "dominated", "o", markersize=4, color=style.GRAY)
    _draw_rows(axes, series, series.partly_audited_rows, "partly audited (≥)", ">", markersize=4, color=style.GRAY)
    if len(series.front_rows) <= MAX_LABELED_POINTS:
        for position, label in _group_labels(series).items():
            axes.annotate(label, position, (6, -10), textcoords="offset points", fontsize=7)
    for row in series.front_rows:
        if row.cotrained_threat_bits is not None:
            cotrained_x, color = series.get_x(row, row.cotrained_threat_bits), style.get_color(1)
            axes.hlines(
                series.axis.get_value(row), cotrained_x, series.get_x(row), color=color, linewidth=0.6, linestyle=":"
            )
            axes.plot(
                cotrained_x, series.axis.get_value(row), "x", color=color, markersize=5, label="by the co-trained Eve"
            )


def _draw_rows(axes: Axes, series: FrontSeries, rows: list[Row], label: str, line_format: str, **options: Any) -> None:
    if rows:
        axes.plot(
            [series.get_x(row) for row in rows],
            [series.axis.get_value(row) for row in rows],
            line_format,
            label=label,
            **options,
        )


def _group_labels(series: FrontSeries) -> dict[tuple[float, float], str]:
    """Return the front's trial numbers by position. Points whose labels would overlap share one."""
    labels: dict[tuple[float, float], str] = {}
    width = LABEL_WIDTH_FRACTION * max(map(series.get_x, series.rows), default=0)
    heights = [series.axis.mean_image_value, *map(series.axis.get_value, series.rows)]
    height = LABEL_HEIGHT_FRACTION * (max(heights) - min(heights))
    for row in reversed(series.front_rows):
        if overlapping := [
            (x, y)
            for x, y in labels
            if abs(series.get_x(row) - x) < width and abs(series.axis.get_value(row) - y) < height
        ]:
            labels[overlapping[0]] += f", {row.trial}"
        else:
            labels[series.get_x(row), series.axis.get_value(row)] = str(row.trial)
    return labels
