"""The style of every static figure: sized for a paper's column, and legible with a colour vision deficiency."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from funnel.core.errors import InputError

COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # the palette of Okabe and Ito
GRAY = "#999999"
STATIC_SUFFIXES = (".png", ".pdf", ".svg")


def get_color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def escape_label(value: object) -> str:
    """Keep `value` literal: Matplotlib parses $...$ as mathematics, and hides a legend entry that starts with _."""
    escaped = str(value).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def create_figure(
    row_count: int = 1, column_count: int = 1, size: tuple[float, float] = (6.4, 4.4)
) -> tuple[Figure, list[Axes]]:
    """Return a figure of `size` inches, and its axes in row-major order."""
    figure = Figure(size, layout="constrained")
    subplots = list(figure.subplots(row_count, column_count, squeeze=False).flat)
    for axes in subplots:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    return figure, subplots


def validate_suffix(path: Path, suffixes: tuple[str, ...] = STATIC_SUFFIXES) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"the plot's file name, {path.name}, must end in one of {', '.join(suffixes)}")


def save_figure(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers reject Type 3 fonts
        figure.savefig(path, dpi=160)
