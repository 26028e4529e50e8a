"""Reads NumPy archives as Keras and MedMNIST write them, one image at a time."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from funnel.core.errors import InputError
from funnel.core.files import wrap_read_errors
from funnel.data.decode import is_image_shape, move_channels_last
from funnel.data.readers.source import (
    SOURCE_SPLIT_BY_NAME,
    TRAIN,
    Indices,
    Source,
    normalize_column_name,
    parse_source_split,
    validate_image_count,
)

ROLE_ALIASES = {"x": "images", "image": "images", "y": "label", "labels": "label"}


def read_npz(path: Path) -> Source:
    with wrap_read_errors(path):
        keys_by_split = _group_keys(path)
        image_arrays = [_ImageArray(path, keys["images"]) for keys in keys_by_split.values()]
        image_counts = [array.shape[0] for array in image_arrays]
        validate_image_count(sum(image_counts), path)
        tables = [_read_columns(path, keys, n) for keys, n in zip(keys_by_split.values(), image_counts, strict=True)]
    offsets = np.cumsum([0, *image_counts])

    def iterate_images(rows: Indices) -> Iterator[NDArray[Any]]:
        for array, start, stop in zip(image_arrays, offsets, offsets[1:], strict=False):
            with wrap_read_errors(f"{path}, {array.key}"):
                yield from array.iterate_images(rows[(start <= rows) & (rows < stop)] - start)

    def locate_row(row: int) -> str:
        array_index = offsets.searchsorted(row, "right") - 1
        return f"{path}, {image_arrays[array_index].key}[{row - offsets[array_index]}]"

    common_names = [name for name in tables[0] if all(name in table for table in tables)]
    return Source(
        name=str(path),
        columns={name: np.concatenate([table[name] for table in tables]) for name in common_names},
        source_splits=np.repeat(list(keys_by_split), image_counts),
        iterate_images=iterate_images,
        locate_row=locate_row,
        files=[path],
        is_uniform={(array.shape[1:], array.dtype) for array in image_arrays}
        == {(image_arrays[0].shape[1:], np.dtype(np.uint8))},
    )


def _group_keys(path: Path) -> dict[int, dict[str, str]]:
    """Return the archive's keys by source split and role, such as `{TRAIN: {"images": "x_train", ...}, ...}`."""
    with ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    keys_by_split: dict[int, dict[str, str]] = {}
    for key in keys:
        role = "_".join(word for word in normalize_column_name(key).split("_") if word not in SOURCE_SPLIT_BY_NAME)
        key_by_role = keys_by_split.setdefault(parse_source_split(key) or TRAIN, {})
        if (other_key := key_by_role.setdefault(ROLE_ALIASES.get(role, role), key)) != key:
            raise InputError(f"{path}: the arrays {other_key!r} and {key!r} have the same role. Remove one.")
    if not keys_by_split or not all({"images", "label"} <= set(roles) for roles in keys_by_split.values()):
        raise InputError(
            f"{path} contains {', '.join(keys) or 'no arrays'}. Images and labels must come in pairs, "
            "such as x_train and y_train, test_images and test_labels, or images and labels."
        )
    return dict(sorted(keys_by_split.items()))


def _read_columns(path: Path, key_by_role: dict[str, str], image_count: int) -> dict[str, NDArray[Any]]:
    """Return every array that has a value, or a row of values, for each image."""
    columns = {}
    for role, key in key_by_role.items():
        array = _ArchivedArray(path, key)
        is_column = array.shape[:1] == (image_count,) and len(array.shape) <= 2
        if role == "label" and not is_column:
            raise InputError(f"{path}: {key} has the shape {array.shape}, but there are {image_count} images.")
        if role == "label" or (is_column and not array.dtype.hasobject):
            values = array.read_all().reshape(image_count, math.prod(array.shape[1:]))
            if values.shape[1] == 1:
                columns[role] = values[:, 0]
                continue
            columns |= {f"{role}_{i}": column for i, column in enumerate(values.T)}
            if np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():  # one-hot
                columns[role] = values.argmax(axis=1)
    return columns


class _ArchivedArray:
    """An array in an archive. NumPy can only load such an array entirely, and cannot memory-map it."""

    def __init__(self, path: Path, key: str) -> None:
        self.path, self.key = path, key
        with ZipFile(path) as archive, archive.open(f"{key}.npy") as file:
            npy = np.lib.format
            read_header = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
            self.shape, self.fortran_order, self.dtype = read_header(file)
            self.data_offset = file.tell()

    def read_all(self) -> NDArray[Any]:
        if self.dtype.hasobject:
            raise InputError(f"{self.path}: {self.key} is pickled, so it can execute any code. Save it as str or int.")
        with np.load(self.path) as archive:
            return np.asarray(archive[self.key])

    def iterate_rows(self, rows: Indices) -> Iterator[NDArray[Any]]:
        if self.fortran_order:  # no row is contiguous
            array = self.read_all()
            yield from (array[row] for row in rows)
            return
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        with ZipFile(self.path) as archive, archive.open(f"{self.key}.npy") as file:
            for row in rows.tolist():
                file.seek(self.data_offset + row * row_bytes)
                yield np.frombuffer(file.read(row_bytes), self.dtype).reshape(self.shape[1:])


class _ImageArray(_ArchivedArray):
    def __init__(self, path: Path, key: str) -> None:
        super().__init__(path, key)
        shape = self.shape
        if self.dtype.kind not in "buif" or not is_image_shape(shape[1:]):
            raise InputError(
                f"{path}: {key} is {self.dtype} with the shape {shape}. Images must be numbers, shaped "
                "[N, H, W], [N, H, W, C] or [N, C, H, W], with 1 or 3 channels."
            )

    def iterate_images(self, rows: Indices) -> Iterator[NDArray[Any]]:
        return map(move_channels_last, self.iterate_rows(rows))
