"""Loads a dataset through the cache, whose index records the files that each dataset was decoded from."""

import hashlib
import json
import shutil
from collections.abc import Iterable
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from funnel.core.cache import get_cache_directory
from funnel.core.errors import InputError
from funnel.core.files import make_private_directory, write_atomically
from funnel.data.dataset import METADATA_FILE, Dataset, LoadReport, Secret, get_dataset_directory
from funnel.data.duplicates import has_duplicates_across_splits, regroup_duplicates
from funnel.data.labels import drop_unlabeled_rows, encode_column, read_secret
from funnel.data.readers import read_source
from funnel.data.readers.source import SOURCE_SPLITS, Indices, Source
from funnel.data.settings import BUILT_IN_SOURCES, DataSettings, is_function_name
from funnel.data.similarity import identify_images
from funnel.data.splits import make_splits
from funnel.data.white_level import validate_brightness
from funnel.data.writer import ImageFormat, choose_image_format, compute_fingerprint, write_images

CACHE_VERSION = 4  # increment it if the index changes, or if the same files and settings would give other data

type IndexEntry = dict[str, Any]


def load_dataset(settings: DataSettings) -> Dataset:
    """Return the dataset of `settings`. Decode it unless the cache has it from the same files and settings."""
    is_function = is_function_name(settings.source)  # the files that it reads are unknown, so it runs every time
    if isinstance(settings.source, str) and settings.source not in BUILT_IN_SOURCES and not is_function:
        settings = replace(settings, source=str(Path(settings.source).expanduser().absolute()))
    key = _compute_digest([CACHE_VERSION, astuple(settings)])
    index_path, staging_directory = get_cache_directory() / "index" / f"{key}.json", get_dataset_directory(f".{key}")
    try:
        for directory in (index_path.parent, staging_directory.parent):
            make_private_directory(directory)
    except OSError as error:
        raise InputError(f"Cannot create the cache: {error}. Set FUNNEL_CACHE to another directory.") from error

    with FileLock(index_path.with_suffix(".lock")):
        entry = json.loads(index_path.read_bytes()) if index_path.exists() and not is_function else None
        if not (entry and entry["signature"] == _compute_signature(entry["files"]) and _is_complete(entry)):
            entry = _build_dataset(read_source(settings), settings, staging_directory)
            write_atomically(index_path, json.dumps(entry).encode())
    # Sources that differ only in their class names share a directory, which has the names of the latest load.
    directory, metadata = get_dataset_directory(entry["metadata"]["fingerprint"]), json.dumps(entry["metadata"])
    with _lock_datasets():
        if not (directory / METADATA_FILE).exists() or (directory / METADATA_FILE).read_text() != metadata:
            write_atomically(directory / METADATA_FILE, metadata.encode())
        return Dataset.open(directory)


def _build_dataset(source: Source, settings: DataSettings, staging_directory: Path) -> IndexEntry:
    """Decode `source` into the cache, and return its entry for the index."""
    files = [str(path) for path in source.files]
    signature = _compute_signature(files)  # before decoding, so that a file edited meanwhile invalidates the entry
    row_count, source = len(source), drop_unlabeled_rows(source, settings) if settings.drop_unlabeled else source
    secrets, columns = zip(*(read_secret(source, name) for name in settings.secret_names), strict=True)
    labels = np.column_stack(columns)
    groups = _read_groups(source, settings.group)
    splits = make_splits(secrets, labels, groups, source.source_splits, settings.limit)

    staging_directory.mkdir(exist_ok=True)  # a killed process may have left it; every file is overwritten
    try:
        image_format, used_rows = choose_image_format(source, splits, settings), np.concatenate(list(splits.values()))
        brightest_values = write_images(source, splits, image_format, staging_directory)
        if settings.white_level is None:
            for subset, rows in _list_subsets(source, secrets[0], labels[:, 0], used_rows, image_format).items():
                validate_brightness(brightest_values[rows], image_format.white_level, subset)
        image_paths = (staging_directory / f"{name}_images.npy" for name in splits)
        image_ids = identify_images(image_paths, image_format.original_sizes[used_rows])
        if has_duplicates_across_splits(splits, image_ids):
            splits, groups = regroup_duplicates(splits, image_ids, secrets, labels, groups, source.source_splits)
            write_images(source, splits, image_format, staging_directory)
        for name, rows in splits.items():
            np.save(staging_directory / f"{name}_secrets.npy", labels[rows])
            np.save(staging_directory / f"{name}_groups.npy", groups[rows])
        fingerprint = compute_fingerprint(staging_directory)
        report = LoadReport(
            white_level=image_format.white_level,
            unlabeled_count=row_count - len(source),
            copy_count=len(image_ids) - len(np.unique(image_ids)),
            removed_copy_count=len(used_rows) - sum(map(len, splits.values())),
        )
        classes = {secret.name: secret.classes for secret in secrets}
        metadata = {"fingerprint": fingerprint, "secrets": classes, "report": asdict(report)}
        entry = {"files": files, "signature": signature, "sizes": _get_sizes(staging_directory), "metadata": metadata}
        with _lock_datasets():
            if not _is_complete(entry):
                shutil.rmtree(get_dataset_directory(fingerprint), ignore_errors=True)
                staging_directory.rename(get_dataset_directory(fingerprint))
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    return entry


def _list_subsets(
    source: Source, secret: Secret, labels: Indices, rows: Indices, image_format: ImageFormat
) -> dict[str, Indices]:
    """Return `rows`, and their parts that could have their own white level, by description."""
    subsets = {"the images": rows}
    if image_format.has_high_depth:
        for names, indices in [(SOURCE_SPLITS, source.source_splits[rows]), (secret.classes, labels[rows])]:
            parts = np.split(rows[np.argsort(indices)], np.cumsum(np.bincount(indices))[:-1])
            subsets |= {f"the images of {name!r}": part for name, part in zip(names, parts, strict=False) if len(part)}
    return subsets


def _read_groups(source: Source, column: str | None) -> Indices:
    """Return each row's group index, and raise `InputError` for a group that spans two of the source's splits."""
    if column is None:
        return np.arange(len(source))
    names, groups = encode_column(source, column, "data.group")
    first_row_splits = source.source_splits[np.unique(groups, return_index=True)[1]][groups]
    if len(conflicts := np.flatnonzero(first_row_splits != source.source_splits)):
        row = int(conflicts[0])
        raise InputError(
            f"data.group: {column} {names[groups[row]]!r} is in both the source's "
            f"{SOURCE_SPLITS[first_row_splits[row]]} and {SOURCE_SPLITS[source.source_splits[row]]} splits "
            f"({source.locate_row(row)}). Move the group to one, or remove the splits so that Funnel creates them."
        )
    return groups


def _lock_datasets() -> FileLock:
    return FileLock(get_cache_directory() / "index" / "store.lock")


def _is_complete(entry: IndexEntry) -> bool:
    """Return whether the cache has every array of `entry`. Cache cleaners delete files one at a time."""
    return bool(entry["sizes"] == _get_sizes(get_dataset_directory(entry["metadata"]["fingerprint"])))


def _get_sizes(directory: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in directory.glob("*.npy")}


def _compute_signature(files: Iterable[str]) -> str:
    return _compute_digest([_get_file_signature(Path(file)) for file in files])


def _get_file_signature(path: Path) -> tuple[int, ...] | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    # The change time and the inode reveal a replacement with the same size and modification time.
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


def _compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
