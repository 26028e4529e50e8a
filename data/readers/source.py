"""The result of every reader: labels in memory, and images that are read on demand."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from funnel.core.errors import InputError, format_suggestion
from funnel.data.decode import RawImage

MAX_IMAGES = 10_000_000

# The splits in which data is published. `make_splits` derives Funnel's four from them.
SOURCE_SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
SOURCE_SPLIT_BY_NAME = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}

type Indices = NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class Source:
    name: str  # for messages
    columns: Mapping[str, NDArray[Any]]  # each [N]
    source_splits: Indices  # [N], each TRAIN, VALIDATION or TEST
    iterate_images: Callable[[Indices], Iterator[RawImage]]  # the rows ascend, so that a reader can stream
    locate_row: Callable[[int], str]  # describes where a row is, for messages
    files: Sequence[Path] = ()  # every file read and directory listed; a change to one invalidates the cache
    is_uniform: bool = False  # whether all images are known to have 8 bits and the same shape

    def __len__(self) -> int:
        return len(self.source_splits)

    def select_rows(self, rows: Indices) -> Self:
        """Return the source of `rows`, which ascend."""
        return replace(
            self,
            columns={name: values[rows] for name, values in self.columns.items()},
            source_splits=self.source_splits[rows],
            iterate_images=lambda selected: self.iterate_images(rows[selected]),
            locate_row=lambda row: self.locate_row(int(rows[row])),
        )

    def get_column(self, name: str, spec_field: str) -> NDArray[Any]:
        """Return the column `name` in any spelling. `spec_field` is the field that names it, for the error message."""
        spellings = {normalize_column_name(column): column for column in self.columns}
        if (column := spellings.get(normalize_column_name(name))) is not None:
            return self.columns[column]
        suggestion = format_suggestion(name, spellings.values()) if spellings else "It has no labels."
        raise InputError(f"{spec_field}: {self.name} has no column {name!r}. {suggestion}")


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without padding, and with underscores for spaces and hyphens."""
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def parse_source_split(name: str) -> int | None:
    """Return the source split that a word of `name` denotes, as in `x_train` or `test-00000-of-00001`."""
    words = re.findall("[a-z]+", name.lower())
    return next((SOURCE_SPLIT_BY_NAME[word] for word in words if word in SOURCE_SPLIT_BY_NAME), None)


def validate_image_count(image_count: int, location: object) -> None:
    if image_count == 0:
        raise InputError(f"{location} contains no images.")
    if image_count > MAX_IMAGES:
        raise InputError(f"{location} contains {image_count:,} images; the limit is {MAX_IMAGES:,}.")
