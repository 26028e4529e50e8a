"""Reads the image files that label tables list."""

import os
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from funnel.core.errors import InputError, format_suggestion
from funnel.data.decode import is_image_file, walk_directory
from funnel.data.readers.label_table import FILE_COLUMNS, LabelTable
from funnel.data.readers.source import (
    SOURCE_SPLIT_BY_NAME,
    SOURCE_SPLITS,
    TRAIN,
    Source,
    normalize_column_name,
    parse_source_split,
)


def read_image_list(root: Path, tables: Sequence[LabelTable], image_directory: Path | None = None) -> Source:
    """Return the images of `tables`, whose paths start from `image_directory`, or else from each table's directory."""
    columns, locate_row = concatenate_tables(tables)
    paths: list[Path] = []
    source_splits: list[int] = []
    listed_directories: list[Path] = []
    for table in tables:
        paths += _resolve_image_paths(table, image_directory or table.path.parent, listed_directories)
        source_splits += read_source_splits(table, root)

    first_row_by_path: dict[Path, int] = {}
    for row, path in enumerate(paths):
        if (first_row := first_row_by_path.setdefault(path, row)) != row:  # it could be in both train and test
            raise InputError(f"{locate_row(row)}: {path} is already listed ({locate_row(first_row)}).")
    return Source(
        name=str(root),
        columns=columns,
        source_splits=np.array(source_splits),
        iterate_images=lambda rows: (paths[row] for row in rows),
        locate_row=lambda row: f"{paths[row]} ({locate_row(row)})",
        files=[*(table.path for table in tables), *listed_directories, *paths],
    )


def concatenate_tables(tables: Sequence[LabelTable]) -> tuple[dict[str, NDArray[Any]], Callable[[int], str]]:
    """Return the concatenated columns, empty where a table has none, and a function that locates a row of them."""
    offsets = np.cumsum([0, *map(len, tables)])
    spellings: dict[str, str] = {}
    columns: dict[str, NDArray[Any]] = {}
    for table, offset in zip(tables, offsets, strict=False):
        for name, values in table.columns.items():
            if (name := spellings.setdefault(normalize_column_name(name), name)) not in columns:
                columns[name] = np.full(offsets[-1], "", object)
            columns[name][offset : offset + len(values)] = values

    def locate_row(row: int) -> str:
        table_index = int(offsets.searchsorted(row, "right")) - 1
        return tables[table_index].locate_row(row - offsets[table_index])

    return columns, locate_row


def infer_table_split(path: Path, root: Path) -> int | None:
    """Return the source split in the name of the table at `path`, or of a directory between it and `root`."""
    splits = (parse_source_split(name) for name in reversed(path.relative_to(root).parts))
    return next((split for split in splits if split is not None), None)


def read_source_splits(table: LabelTable, root: Path) -> list[int]:
    """Return each row's source split: from a `split` column, the table's path, or each file's first directory."""
    if (column := table.find_column("split")) is not None:
        names = [str(value).strip().casefold() for value in column]
        for row, name in enumerate(names):
            if name not in SOURCE_SPLIT_BY_NAME:
                suggestion = format_suggestion(name, SOURCE_SPLITS)
                raise InputError(f"{table.locate_row(row)}: the split {name!r} is unknown. {suggestion}")
        return [SOURCE_SPLIT_BY_NAME[name] for name in names]
    table_split = infer_table_split(table.path, root)
    if table_split is None and (file_names := table.find_column(*FILE_COLUMNS)) is not None:
        top_directories = [_normalize_path(name).partition("/")[0].casefold() for name in file_names]
        if set(top_directories) <= set(SOURCE_SPLIT_BY_NAME):
            return [SOURCE_SPLIT_BY_NAME[name] for name in top_directories]
    return [table_split or TRAIN] * len(table)


def _normalize_path(cell: object) -> str:
    return str(cell or "").strip().replace("\\", "/").removeprefix("./")


def _fold_name(name: str) -> str:
    """Return a file name in the form in which Windows and macOS compare it."""
    return normalize("NFC", name).casefold()


def _resolve_image_paths(table: LabelTable, directory: Path, listed_directories: list[Path]) -> list[Path]:
    """Return each row's image path, and append any directory that had to be listed to `listed_directories`."""
    file_names = table.find_column(*FILE_COLUMNS)
    assert file_names is not None
    names = list(map(_normalize_path, file_names))
    images_by_ending: dict[str, list[Path]] | None = None
    paths = []
    for row, name in enumerate(names):
        if not name:
            raise InputError(f"{table.locate_row(row)}: the file name is empty.")
        if os.path.isfile(path := directory / name):  # noqa: PTH113 (before 3.14, Path's raises for a long name)
            paths.append(path)
            continue
        if images_by_ending is None:
            images_by_ending = _index_images(directory, listed_directories)
        match images_by_ending.get(_fold_name(name), []):
            case [] if rebased_paths := _rebase_paths(names, directory):
                return rebased_paths
            case []:
                raise InputError(f"{table.locate_row(row)}: the image {name!r} is not in {directory} or below it.")
            case [path]:
                paths.append(path)
            case [first, second, *_]:
                raise InputError(f"{table.locate_row(row)}: {name!r} could be {first} or {second}. Give its path.")
    return paths


def _rebase_paths(names: list[str], directory: Path) -> list[Path]:
    """Return the files for `names` that start at another directory level, or none unless one rule finds them all."""
    parts = [name.split("/") for name in names]
    bases = [directory, directory.parent, directory.parent.parent, directory.parent / "images"]
    for skipped_count, base in product(range(len(parts[0])), bases):
        if all(os.path.isfile(base / "/".join(name[skipped_count:])) for name in parts):  # noqa: PTH113
            return [base / "/".join(name[skipped_count:]) for name in parts]
    return []


def _index_images(root: Path, listed_directories: list[Path]) -> dict[str, list[Path]]:
    """Index the images below `root` by each ending of their path, because tables often omit directories or suffixes."""
    images_by_ending: dict[str, list[Path]] = {}
    for directory, paths in walk_directory(root):
        listed_directories.append(directory)
        for path in filter(is_image_file, paths):
            parts = [_fold_name(part) for part in path.parts[len(root.parts) :]]
            for ending in ("/".join(parts[i:]) for i in range(len(parts))):
                for key in (ending, ending.rpartition(".")[0]):
                    images_by_ending.setdefault(key, []).append(path)
    return images_by_ending
