"""Markdown in which users' names remain literal text."""

import re
from collections.abc import Mapping, Sequence

from funnel.sweep.reporting.formatting import list_columns


def escape_markdown(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&!#~$])", r"\\\1", " ".join(str(value).split()))


def escape_cells(cells: Mapping[str, str]) -> dict[str, str]:
    return {column: escape_markdown(cell) for column, cell in cells.items()}


def format_markdown_table(rows: Sequence[Mapping[str, str]]) -> str:
    """Return a table of `rows`, whose column names are plain text and whose cells are Markdown."""
    columns = list_columns(rows)
    lines = [
        map(escape_markdown, columns),
        ["---"] * len(columns),
        *([row.get(name, "") for name in columns] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
