"""Reads images that are in one directory for each class, optionally below one directory for each split."""

from pathlib import Path

import numpy as np

from funnel.core.errors import InputError
from funnel.data.decode import is_image_file
from funnel.data.readers.advice import FUNCTION_ADVICE
from funnel.data.readers.label_table import NO_FILE_COLUMN_MESSAGE, TABLE_SUFFIXES
from funnel.data.readers.layout_checks import list_container_names, validate_classes_readable, validate_no_masks
from funnel.data.readers.source import SOURCE_SPLIT_BY_NAME, TRAIN, Source, parse_source_split
from funnel.data.settings import DataSettings

MAX_LISTED_DIRECTORIES = 3


def read_class_directories(root: Path, files: list[Path], settings: DataSettings) -> Source:
    """Return the images among `files`. Their directories' names are the column `directory`, and usually `label`."""
    image_paths = list(filter(is_image_file, files))
    table_paths = [path for path in files if path.suffix.lower() in (*TABLE_SUFFIXES, ".txt", ".xlsx", ".xls")]
    if settings.exclude != ():
        validate_no_masks(root, image_paths)
    parent_names = [path.parts[len(root.parts) : -1] for path in image_paths]
    split_by_name = {name: parse_source_split(name) for name in {names[0] for names in parent_names if names}}
    splits = set(split_by_name.values())
    # A class may be called "train", so one such name among others does not make the directories splits.
    has_split_level = None not in splits and (len(split_by_name) == 1 or len(splits) > 1)
    if None in splits and sum(name.lower() in SOURCE_SPLIT_BY_NAME for name in split_by_name) > 1:
        other_name = min(name for name, split in split_by_name.items() if split is None)
        raise InputError(f"{root / other_name} is next to directories of splits, but is not one. Move or rename it.")
    class_depth = int(has_split_level)
    for path, names in zip(image_paths, parent_names, strict=True):
        if len(names) <= class_depth:
            hint = f"In {table_paths[0]}, {NO_FILE_COLUMN_MESSAGE}" if table_paths else FUNCTION_ADVICE
            raise InputError(f"{path} has no label: no table lists it, and it is in no class's directory. {hint}")
    files_by_class: dict[Path, list[Path]] = {}
    for path in files:
        if len(names := path.parts[len(root.parts) : -1]) > class_depth:
            files_by_class.setdefault(root.joinpath(*names[: class_depth + 1]), []).append(path)
    validate_classes_readable(files_by_class)

    class_names = np.array([names[class_depth] for names in parent_names], object)
    if (containers := list_container_names(set(class_names))) and "directory" not in settings.secret_names:
        directories = [str(directory) for directory in files_by_class if directory.name in containers]
        raise InputError(
            f"The names of {', '.join(directories[:MAX_LISTED_DIRECTORIES])} are not those of classes. "
            + (f"If {table_paths[0]} has the labels, it must be a .csv file with a header. " if table_paths else "")
            + f"If these are the classes after all, set data.secret to directory. {FUNCTION_ADVICE}"
        )
    return Source(
        name=str(root),
        columns={"label": class_names, "directory": class_names},
        source_splits=np.array([split_by_name[names[0]] if has_split_level else TRAIN for names in parent_names]),
        iterate_images=lambda rows: (image_paths[row] for row in rows),
        locate_row=lambda row: str(image_paths[row]),
        files=image_paths,
    )
