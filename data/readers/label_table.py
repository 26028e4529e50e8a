"""Reads tables of labels: delimited text, JSON Lines and Parquet."""

import csv
import io
import json
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from funnel.core.errors import InputError
from funnel.core.files import read_text, wrap_read_errors
from funnel.data.readers.layout_checks import MASK_WORDS, list_words
from funnel.data.readers.source import normalize_column_name, validate_image_count

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
# The names of the column that lists the images, in order of preference.
FILE_COLUMNS = (
    *("file_name", "filename", "file", "file_path", "filepath", "path"),
    *("image_path", "image_name", "image", "img", "image_id"),
)
NO_FILE_COLUMN_MESSAGE = "no column names the images. Call that column file_name, in a header above the rows."
DELIMITERS = ",;\t|"
MAX_COLUMNS = 10_000
MAX_TITLE_LINES = 20
PROBE_ROW_COUNT = 20
ID_WORDS = {"id", "image", "img", "name", "file"}


@dataclass(frozen=True)
class LabelTable:
    path: Path
    columns: dict[str, NDArray[Any]]
    row_numbers: Sequence[int]  # each row's line in the file, from 1; in Parquet, its index from 0

    @classmethod
    def from_lines(cls, path: Path, header: Sequence[str], lines: Iterable[tuple[int, Sequence[Any]]]) -> Self:
        """Build a table from line numbers and cells, without blank lines and unnamed columns."""
        _validate_header(path, header)
        line_numbers, rows = [], []
        for line_number, cells in lines:
            if all(cell == "" for cell in cells):
                continue
            if any(cells[len(header) :]):
                raise InputError(f"{path}, line {line_number}: {len(cells)} values for {len(header)} columns.")
            line_numbers.append(line_number)
            rows.append([*cells, *[""] * (len(header) - len(cells))])
        validate_image_count(len(rows), path)
        columns = {name: np.fromiter((row[i] for row in rows), object) for i, name in enumerate(header) if name}
        return cls(path, columns, line_numbers)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def locate_row(self, row: int) -> str:
        return f"{self.path}, {'row' if self.path.suffix.lower() == '.parquet' else 'line'} {self.row_numbers[row]}"

    def find_column(self, *names: str) -> NDArray[Any] | None:
        """Return the first of the columns `names` that the table has."""
        columns = {normalize_column_name(name): values for name, values in self.columns.items()}
        return next((columns[name] for name in names if name in columns), None)


def read_label_table(path: Path, image_names: Container[str] = ()) -> LabelTable | None:
    """Return the table at `path`, or None if none of its columns lists image files.

    Without one of `FILE_COLUMNS`, the column that lists only `image_names` becomes `file_name`.
    """
    with wrap_read_errors(path):
        readers = {".parquet": read_parquet_labels, ".jsonl": _read_json_lines}
        table = readers.get(path.suffix.lower(), partial(_read_delimited, image_names=image_names))(path)
    if table is None or table.find_column(*FILE_COLUMNS) is not None:
        return table
    candidates = [
        name
        for name, values in table.columns.items()
        if all(_names_image(value, image_names) for value in values[:PROBE_ROW_COUNT])
        and not list_words(name) & MASK_WORDS
        and (list_words(name) & ID_WORDS or not str(values[0]).isdecimal())  # a number could be any other value
    ]
    if len(candidates) > 1:
        raise InputError(f"{path} could list its images in {' or '.join(candidates)}. Call that column file_name.")
    return replace(table, columns={"file_name": table.columns[candidates[0]]} | table.columns) if candidates else None


def _names_image(cell: object, image_names: Container[str]) -> bool:
    return str(cell).strip().replace("\\", "/").rpartition("/")[2].casefold() in image_names


def strip_cells(cells: Iterable[str]) -> list[str]:
    return [sys.intern(cell.strip()) for cell in cells]  # labels repeat, and CelebA has eight million of them


def _validate_header(path: Path, header: Sequence[str]) -> None:
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{path} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
    seen_names = set()
    for name in filter(None, header):
        if normalize_column_name(name) in seen_names:
            raise InputError(f"{path} has two columns called {name!r}.")
        seen_names.add(normalize_column_name(name))


def _read_delimited(path: Path, image_names: Container[str]) -> LabelTable | None:
    """The header is the first line that has one of `FILE_COLUMNS` when it is split at one of `DELIMITERS`.

    Without one, it is the line before the first that has one of `image_names`.
    """
    lines = io.StringIO(read_text(path), newline=None).readlines()

    def split_line(index: int, delimiter: str) -> list[str]:
        return next(csv.reader(lines[index : index + 1], delimiter=delimiter, skipinitialspace=True), [])

    def has_file_column(index: int, delimiter: str) -> bool:
        return any(normalize_column_name(name) in FILE_COLUMNS for name in split_line(index, delimiter))

    def precedes_images(index: int, delimiter: str) -> bool:
        has_image = [
            any(_names_image(cell, image_names) for cell in split_line(i, delimiter)) for i in (index, index + 1)
        ]
        return has_image == [False, True]

    for is_header in (has_file_column, precedes_images):
        for index in range(MAX_TITLE_LINES + 1):
            for delimiter in sorted(DELIMITERS, key=lambda delimiter: -len(split_line(index, delimiter))):
                if len(header := split_line(index, delimiter)) > 1 and is_header(index, delimiter):
                    rows = _parse_rows(path, lines[index + 1 :], delimiter, index + 1)
                    return LabelTable.from_lines(path, strip_cells(header), rows)
    return None


def _parse_rows(
    path: Path, lines: Iterable[str], delimiter: str, header_line_number: int
) -> Iterator[tuple[int, list[str]]]:
    # Without `strict`, an unclosed quote would absorb all the rows after it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = header_line_number + 1
    try:
        for cells in reader:
            yield line_number, strip_cells(cells)
            line_number = header_line_number + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: invalid quoting ({error}).") from error


def _read_json_lines(path: Path) -> LabelTable:
    records = {}
    for line_number, line in enumerate(io.StringIO(read_text(path), newline=None), 1):
        if line.strip():
            with wrap_read_errors(f"{path}, line {line_number}"):
                if not isinstance(record := json.loads(line), dict):
                    raise TypeError("it is not a JSON object")
                records[line_number] = record
    header = list(dict.fromkeys(name for record in records.values() for name in record))
    lines = ((line_number, [record.get(name) for name in header]) for line_number, record in records.items())
    return LabelTable.from_lines(path, header, lines)


def read_parquet_labels(path: Path) -> LabelTable:
    """Return the scalar columns of a Parquet file, which excludes any images."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    with wrap_read_errors(path), ParquetFile(path) as file:
        schema = file.schema_arrow
        _validate_header(path, schema.names)
        validate_image_count(row_count := file.metadata.num_rows, path)
        non_scalar_tests = (pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary)
        table = file.read([field.name for field in schema if not any(test(field.type) for test in non_scalar_tests)])
    # Hugging Face stores a class as an index, and the class names in the metadata. -1 means no label.
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    columns = {}
    for name in table.column_names:
        values = table[name].to_pylist()
        if class_names := dict(enumerate(features.get(name, {}).get("names", ()))):
            values = [class_names.get(value) for value in values]
        columns[name] = np.fromiter(values, object)
    return LabelTable(path, columns, range(row_count))
