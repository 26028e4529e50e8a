"""Reads Parquet files that contain the images themselves, as Hugging Face writes them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from funnel.core.errors import InputError
from funnel.core.files import wrap_read_errors
from funnel.data.decode import RawImage
from funnel.data.readers.image_column import choose_image_column
from funnel.data.readers.image_list import concatenate_tables, read_source_splits
from funnel.data.readers.label_table import read_parquet_labels
from funnel.data.readers.source import Indices, Source, parse_source_split


def list_binary_columns(path: Path) -> list[str]:
    """Return the names of the columns that are binary, or a struct of `bytes` and `path`."""
    import pyarrow as pa
    from pyarrow.parquet import read_schema

    with wrap_read_errors(path):
        return [
            field.name
            for field in read_schema(path)
            if field.type in (pa.binary(), pa.large_binary())
            or (pa.types.is_struct(field.type) and {"bytes", "path"} <= set(field.type.names))
        ]


def read_parquet(root: Path, paths: Sequence[Path], image_column: str | None) -> Source:
    variants = {tuple(name for name in path.parent.parts if parse_source_split(name) is None): path for path in paths}
    if len(variants) > 1:  # variants often contain the same images, which would be in both train and test
        directories = ", ".join(str(path.parent) for path in variants.values())
        raise InputError(f"data.source: {root} contains several sets of Parquet files. Choose from: {directories}.")
    column = choose_image_column(list_binary_columns(paths[0]), image_column, paths[0])
    tables = [read_parquet_labels(path) for path in paths]
    columns, locate_row = concatenate_tables(tables)

    def iterate_images(rows: Indices) -> Iterator[RawImage]:
        for table in tables:
            with wrap_read_errors(table.path):
                yield from _iterate_file_images(table.path, column, rows[(rows >= 0) & (rows < len(table))])
            rows = rows - len(table)

    return Source(
        name=str(root),
        columns=columns,
        source_splits=np.concatenate([read_source_splits(table, root) for table in tables]),
        iterate_images=iterate_images,
        locate_row=locate_row,
        files=paths,
    )


def _iterate_file_images(path: Path, column: str, rows: Indices) -> Iterator[bytes]:
    from pyarrow.parquet import ParquetFile

    # Without a buffer, Arrow reads a row group's entire column at once, and a file may be one row group.
    with ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        offset = 0
        for batch in file.iter_batches(64, columns=[column]):
            start, stop = rows.searchsorted([offset, offset + len(batch)])
            for row in rows[start:stop].tolist():
                value = batch[column][row - offset].as_py()
                if not (content := value["bytes"] if isinstance(value, dict) else value):
                    raise InputError(f"{path}, row {row}: the column {column!r} contains no image bytes.")
                yield content
            offset += len(batch)
