"""Plots Pareto fronts as a self-contained HTML page."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import plotly.graph_objects as go

from funnel.sweep.analysis.rows import Row
from funnel.sweep.reporting.formatting import format_row_cells
from funnel.sweep.reporting.plots import style
from funnel.sweep.reporting.plots.series import FrontSeries


def save_interactive_fronts(fronts: Sequence[FrontSeries], path: Path) -> None:
    figure = go.Figure()
    for index, series in enumerate(fronts):
        figure.add_traces(_build_traces(series, style.get_color(index), f"{series.name}: " if len(fronts) > 1 else ""))
    figure.update_layout(
        template="simple_white",
        height=560,
        margin={"l": 60, "r": 20, "t": 60, "b": 50},
        title={"text": "<br>".join(dict.fromkeys(_escape_text(series.title) for series in fronts)), "font_size": 14},
        xaxis_title=fronts[0].x_label,
        yaxis={"title": _escape_text(fronts[0].y_label), "autorange": True if fronts[0].axis.sign > 0 else "reversed"},
        legend={"x": 1, "y": 0, "xanchor": "right", "yanchor": "bottom", "traceorder": "reversed"},
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.write_html(path, include_plotlyjs=True, config={"displaylogo": False})


def _build_traces(series: FrontSeries, color: str, name_prefix: str) -> list[Any]:
    cotrained_rows = [row for row in series.front_rows if row.cotrained_threat_bits is not None]
    line_x, line_y = series.time_sharing_line
    time_sharing = go.Scatter(
        x=line_x,
        y=line_y,
        mode="lines",
        line={"dash": "dash", "color": style.GRAY},
        name=_escape_text(f"{name_prefix}dropping images at random"),
        hoverinfo="name",
    )
    cotrained = go.Scatter(
        x=[
            x for row in cotrained_rows for x in (series.get_x(row, row.cotrained_threat_bits), series.get_x(row), None)
        ],
        y=[series.axis.get_value(row) for row in cotrained_rows for _ in range(3)],
        mode="lines+markers",
        marker={"symbol": "x", "size": [7, 0, 0] * len(cotrained_rows), "opacity": 1},
        line={"dash": "dot", "width": 1, "color": style.get_color(1)},
        name=_escape_text(f"{name_prefix}by the co-trained Eve"),
        hoverinfo="skip",
    )
    bound_x, bound_y = series.upper_bound_line
    upper_bound = go.Scatter(
        x=bound_x,
        y=bound_y,
        marker={"symbol": "triangle-left-open", "size": 8},
        line={"dash": "dot", "color": color},
        mode="lines+markers",
        name=_escape_text(f"{name_prefix}upper bound"),
    )
    outline = {"size": 15, "color": "black"}
    groups: list[tuple[str, list[Row], str, dict[str, Any]]] = [
        ("dominated", series.dominated_rows, "markers", {"color": style.GRAY}),
        (
            "partly audited (≥)",
            series.partly_audited_rows,
            "markers",
            {"color": style.GRAY, "symbol": "triangle-right"},
        ),
        ("inconclusive", series.inconclusive_rows, "markers", {"color": "black", "symbol": "asterisk-open"}),
        ("undefended", series.undefended_rows, "markers", outline | {"symbol": "square-open"}),
        ("baseline", series.baseline_rows, "markers", outline | {"symbol": "star"}),
        ("knee", series.knee_rows, "markers", outline | {"symbol": "diamond-open"}),
        ("audited front (a lower bound)", series.front_rows, "lines+markers", {"color": color, "size": 8}),
    ]
    points = [_build_scatter(series, rows, name_prefix + name, mode, marker) for name, rows, mode, marker in groups]
    spreads = series.replicate_spreads
    replicates = go.Scatter(
        x=[x.mean for x, _ in spreads],
        y=[y.mean for _, y in spreads],
        error_x={"array": [x.std for x, _ in spreads], "thickness": 1},
        error_y={"array": [y.std for _, y in spreads], "thickness": 1},
        mode="markers",
        marker={"symbol": "square", "color": color},
        opacity=0.55,
        name=_escape_text(f"{name_prefix}replicates: mean ± standard deviation"),
    )
    return [time_sharing, cotrained, upper_bound, replicates, *points]


def _build_scatter(series: FrontSeries, rows: list[Row], name: str, mode: str, marker: dict[str, Any]) -> Any:
    below, above = (
        [abs(series.get_x(row, row.leakage_interval_bits[end]) - series.get_x(row)) for row in rows] for end in (0, 1)
    )
    tooltips = (format_row_cells(row) | {"attacker": row.attacker} for row in rows)
    return go.Scatter(
        x=[series.get_x(row) for row in rows],
        y=[series.axis.get_value(row) for row in rows],
        error_x={"array": above, "arrayminus": below, "thickness": 1, "width": 0},
        error_y={
            "array": [series.axis.get_interval(row)[1] - series.axis.get_value(row) for row in rows],
            "thickness": 1,
            "width": 0,
        },
        hovertext=[
            "<br>".join(_escape_text(f"{k}: {cell}") for k, cell in cells.items() if cell) for cells in tooltips
        ],
        hoverinfo="text",
        name=_escape_text(name),
        mode=mode,
        marker=marker,
    )


def _escape_text(text: str) -> str:
    """Keep `text` literal: Plotly interprets some HTML tags in any text."""
    return escape(text, quote=False)
