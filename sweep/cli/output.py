"""Prints results as a table, JSON or CSV. Users' names remain literal text in all three."""

import csv
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from funnel.sweep.reporting.formatting import list_columns

WRAPPED_HEADERS = {"co-trained": "co-\ntrained", "best tenth": "best\ntenth", "upper bound": "upper\nbound"}
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "≥": r"$\geq$", "±": r"$\pm$", "↑": r"$\uparrow$", "✓": r"$\surd$"}
)
FORMULA_PREFIXES = ("=", "+", "-", "@")


def sanitize_text(text: str) -> str:
    """Replace the control characters in `text`, which a terminal would interpret."""
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in text)


def print_status(text: str) -> None:
    print(sanitize_text(text), file=sys.stderr)


def print_table(title: str, rows: Sequence[Mapping[str, str]], footnotes: Sequence[str] = ()) -> None:
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000)
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), show_edge=False)
    columns = list_columns(rows)
    for name in columns:
        table.add_column(WRAPPED_HEADERS.get(name, sanitize_text(name)), no_wrap=name != "settings", overflow="fold")
    for row in rows:
        table.add_row(*(sanitize_text(row.get(name, "")) for name in columns))
    console.print(sanitize_text(title), style="bold", soft_wrap=True)
    console.print(table)
    console.print(sanitize_text("\n".join(["", *footnotes])), style="dim", soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, default=asdict, indent=1))


def print_csv(records: Sequence[Any]) -> None:
    """Print the dataclasses `records`, with a dotted column name for each nested field."""
    rows = [_flatten_fields(asdict(record)) for record in records]
    columns = list_columns(rows)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_escape_formula, columns))
    writer.writerows([_escape_formula(row.get(name)) for name in columns] for row in rows)


def print_latex(rows: Sequence[Mapping[str, str]]) -> None:
    """Print a tabular environment, which needs no package."""
    columns = list_columns(rows)
    header, *lines = (
        " & ".join(f"{{{sanitize_text(cell).translate(LATEX_ESCAPES)}}}" for cell in cells) + r" \\"
        for cells in [columns, *([row.get(name, "") for name in columns] for row in rows)]
    )
    start = rf"\begin{{tabular}}{{{'l' * len(columns)}}}"
    print("\n".join([start, r"\hline", header, r"\hline", *lines, r"\hline", r"\end{tabular}"]))


def _escape_formula(cell: Any) -> Any:
    """Prefix text that a spreadsheet would evaluate as a formula with an apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_PREFIXES) else cell


def _flatten_fields(value: Any, name: str = "") -> dict[str, Any]:
    if isinstance(value, tuple):
        value = dict(zip(("low", "high"), value, strict=True))
    if not isinstance(value, dict):
        return {name: value}
    children = (_flatten_fields(item, f"{name}.{key}" if name else key) for key, item in value.items())
    return {key: item for child in children for key, item in child.items()}
