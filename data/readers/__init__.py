"""Detects the format of a data source, and calls its reader."""

from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from funnel.core.errors import InputError, format_suggestion
from funnel.core.files import wrap_read_errors
from funnel.data.decode import is_image_file, list_image_files, walk_directory
from funnel.data.readers.advice import advise_on_files, find_unsupported_format
from funnel.data.readers.builtin import download_cifar10, find_cifar10, load_digits, read_cifar10
from funnel.data.readers.celeba import ATTRIBUTES_STEMS, find_annotation_file, read_celeba
from funnel.data.readers.class_directories import read_class_directories
from funnel.data.readers.image_list import infer_table_split, read_image_list
from funnel.data.readers.label_table import NO_FILE_COLUMN_MESSAGE, TABLE_SUFFIXES, LabelTable, read_label_table
from funnel.data.readers.layout_checks import list_container_names
from funnel.data.readers.npz import read_npz
from funnel.data.readers.parquet import list_binary_columns, read_parquet
from funnel.data.readers.python_dataset import read_function, read_torchvision
from funnel.data.readers.source import TRAIN, Source, normalize_column_name, parse_source_split, validate_image_count
from funnel.data.settings import BUILT_IN_SOURCES, DataSettings, TorchvisionSource, is_function_name

ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
MAX_PROBED_TABLES = 100


def read_source(settings: DataSettings) -> Source:
    """Return the source of `settings`. A path in them must be absolute."""
    if isinstance(location := settings.source, TorchvisionSource):
        source = read_torchvision(location)
    elif location in BUILT_IN_SOURCES:
        source = load_digits() if location == "digits" else download_cifar10()
    elif is_function_name(location):
        source = read_function(location, settings.image_column)
    else:
        with wrap_read_errors(path := Path(location)):
            if not path.exists():
                suggestion = format_suggestion(path.name, BUILT_IN_SOURCES)
                raise InputError(f"data.source: {path} does not exist, and is not a built-in name. {suggestion}")
        source = _read_directory(path, settings) if path.is_dir() else _read_file(path, settings)
    validate_image_count(len(source), source.name)
    if (source.source_splits == source.source_splits[0]).all():  # a single split, even `test`, is the entire dataset
        return replace(source, source_splits=np.full_like(source.source_splits, TRAIN))
    return source


def _read_file(path: Path, settings: DataSettings) -> Source:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_npz(path)
    if suffix == ".parquet" and list_binary_columns(path):
        return read_parquet(path, [path], settings.image_column)
    if path.stem.lower() in ATTRIBUTES_STEMS:
        return read_celeba(path.parents[1] if path.parent.name.lower() == "anno" else path.parent, path)
    if suffix in ARCHIVE_SUFFIXES and not find_unsupported_format(path):
        raise InputError(f"data.source: {path} is an archive. Extract it first.")
    if suffix not in (*TABLE_SUFFIXES, ".txt"):
        suffixes = ", ".join((".npz", *TABLE_SUFFIXES))
        raise InputError(f"data.source: {path} is neither a directory nor one of {suffixes}. {advise_on_files([path])}")
    if table := read_label_table(path) or read_label_table(path, _list_image_names(list_image_files(path.parent))):
        return read_image_list(path, [table])
    raise InputError(f"{path}: {NO_FILE_COLUMN_MESSAGE}")


def _read_directory(root: Path, settings: DataSettings) -> Source:
    if cifar_directory := find_cifar10(root):
        return _add_dependencies(read_cifar10(cifar_directory), [root])
    if attributes_path := find_annotation_file(root, *ATTRIBUTES_STEMS):
        return read_celeba(root, attributes_path)
    files_by_directory = dict(walk_directory(root))
    files = [path for paths in files_by_directory.values() for path in paths if not _is_excluded(path, root, settings)]
    table_paths = [path for path in files if path.suffix.lower() in TABLE_SUFFIXES]
    if shards := [path for path in table_paths if path.suffix.lower() == ".parquet" and list_binary_columns(path)]:
        source = read_parquet(root, shards, settings.image_column)
    elif tables := _read_label_tables(root, files, table_paths):
        source = read_image_list(root, tables)
    elif tables := _find_table_of_secrets(root, files, table_paths, settings):
        source = read_image_list(root, tables, root)
    elif any(map(is_image_file, files)):
        source = read_class_directories(root, files, settings)
    else:
        raise InputError(f"{root} contains no images that Funnel can read. {advise_on_files(files)}")
    return _add_dependencies(source, [*files_by_directory, *table_paths])


def _is_excluded(path: Path, root: Path, settings: DataSettings) -> bool:
    """A pattern matches the end of a path, from any of its components."""
    relative_path = "/".join(["", *path.parts[len(root.parts) :]])
    return any(fnmatch(relative_path, f"*/{pattern}") for pattern in settings.exclude or ())


def _list_image_names(files: list[Path]) -> set[str]:
    """Return the names by which a table could list the images among `files`."""
    return {name.casefold() for path in filter(is_image_file, files) for name in (path.name, path.stem)}


def _find_table_of_secrets(
    root: Path, files: list[Path], table_paths: list[Path], settings: DataSettings
) -> list[LabelTable]:
    """Return the tables, at any depth and with any header, that list images and have the secrets' columns.

    If the directories are not classes either, return any that list images, so that the error can name their columns.
    """
    image_names = _list_image_names(files) if table_paths else set()
    tables = list(filter(None, (read_label_table(path, image_names) for path in table_paths[:MAX_PROBED_TABLES])))
    columns = list(map(normalize_column_name, settings.secret_names))
    matches = [table for table in tables if all(table.find_column(name) is not None for name in columns)]
    if tables and not matches and "directory" not in columns:
        directory_names = {path.parts[len(root.parts)] for path in files if is_image_file(path) and path.parent != root}
        is_split_level = all(parse_source_split(name) is not None for name in directory_names)
        return (
            tables[:1] if not directory_names or (list_container_names(directory_names) and not is_split_level) else []
        )
    if len(matches) > 1 and any(parse_source_split(table.path.name) is None for table in matches):
        names = ", ".join(str(table.path) for table in matches)
        raise InputError(f"data.source: several tables list images and their secrets ({names}). Give the path of one.")
    image_count, listed_count = sum(map(is_image_file, files)), sum(map(len, matches))
    if matches and columns == ["label"] and listed_count < image_count:
        raise InputError(
            f"data.source: {matches[0].path} labels {listed_count:,} of the {image_count:,} images in {root}. "
            "To use it, give its path. To use the directories as classes, list it in data.exclude."
        )
    return matches


def _read_label_tables(root: Path, files: list[Path], table_paths: list[Path]) -> list[LabelTable]:
    """Return Hugging Face's metadata files at any depth, or else the tables directly in `root` that list images."""
    metadata_paths = [path for path in table_paths if path.stem.lower() == "metadata"]
    tables, image_names = [], _list_image_names(files) if metadata_paths else set()
    for path in metadata_paths or [path for path in table_paths if path.parent == root]:
        if table := read_label_table(path, image_names):
            tables.append(table)
        elif metadata_paths:
            raise InputError(f"{path}: {NO_FILE_COLUMN_MESSAGE}")
    if len(tables) > 1 and not metadata_paths and any(infer_table_split(t.path, root) is None for t in tables):
        names = ", ".join(table.path.name for table in tables)
        raise InputError(f"data.source: several tables in {root} list images ({names}). Give the path of one.")
    return tables


def _add_dependencies(source: Source, paths: list[Path]) -> Source:
    """Make the cache depend on `paths` too. Adding or removing a file changes its directory's modification time."""
    return replace(source, files=[*paths, *source.files])
