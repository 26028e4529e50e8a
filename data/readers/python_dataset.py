"""Reads a PyTorch or Hugging Face dataset: one that a user's function returns, or one of torchvision's."""

import inspect
from collections.abc import Iterator, Mapping, Sized
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from funnel.core.errors import InputError, format_suggestion
from funnel.core.files import wrap_read_errors
from funnel.core.imports import import_user_module
from funnel.data.decode import RawImage, is_image_shape, move_channels_last, walk_directory
from funnel.data.readers.image_column import USUAL_NAMES, choose_image_column
from funnel.data.readers.source import SOURCE_SPLITS, Indices, Source, parse_source_split, validate_image_count
from funnel.data.settings import TorchvisionSource

type Labels = dict[str, object]


def read_function(name: str, image_column: str | None) -> Source:
    """Return the dataset, or the mapping from splits to datasets, that the function `name` returns."""
    module_name, _, function_name = name.rpartition(":")
    members = dict(inspect.getmembers(import_user_module(module_name), callable))
    if function_name not in members:
        suggestion = format_suggestion(function_name, members)
        raise InputError(f"data.source: {module_name} has no function called {function_name!r}. {suggestion}")
    try:
        result = members[function_name]()
    except Exception as error:
        raise InputError(f"data.source: {name} raised {error!r}") from error
    if isinstance(result, tuple):
        raise InputError(f"data.source: {name} returns a tuple; return one dataset, or {{'train': ..., 'test': ...}}")
    return _read_datasets(name, result if isinstance(result, Mapping) else {"train": result}, image_column)


def read_torchvision(settings: TorchvisionSource) -> Source:
    """Return every split of the dataset, unless `settings.args` selects one."""
    from torchvision import datasets as catalog

    if settings.name not in (names := [name for name, _ in inspect.getmembers(catalog, inspect.isclass)]):
        suggestion = format_suggestion(settings.name, names)
        raise InputError(f"data.source.name: torchvision has no dataset called {settings.name!r}. {suggestion}")
    if "download" in settings.args:
        raise InputError("data.source.args: cannot have `download`; download the dataset before you use it")
    dataset_class = getattr(catalog, settings.name)
    parameters, datasets = inspect.signature(dataset_class).parameters.keys() - settings.args.keys(), {}
    if "split" in parameters:
        options: dict[str, dict[str, object]] = {name: {"split": name} for name in ("train", "val", "valid", "test")}
    elif "train" in parameters or ("kwargs" in parameters and "train" not in settings.args):
        options = {"train": {"train": True}, "test": {"train": False}}
    else:
        options = {"train": {}}
    # torchvision's own loader clips 16-bit pixels, and opens any of Pillow's formats.
    arguments = settings.args | ({"loader": Path} if "loader" in parameters else {})
    with wrap_read_errors(f"torchvision's {settings.name} in {settings.root}"):
        for name, option in options.items():
            with suppress(*([ValueError] if name != "train" else [])):  # it has no such split
                datasets[name] = dataset_class(settings.root, **arguments, **option)
    files = [path for directory, paths in walk_directory(Path(settings.root)) for path in (directory, *paths)]
    return replace(_read_datasets(settings.name, datasets, None), files=files)


def _read_datasets(name: str, datasets: Mapping[str, Any], image_column: str | None) -> Source:
    items: list[tuple[str, int]] = []
    source_splits: list[int] = []
    records: list[Labels] = []
    for split_name, dataset in datasets.items():
        if (split := parse_source_split(str(split_name))) is None:
            suggestion = format_suggestion(str(split_name), SOURCE_SPLITS)
            raise InputError(f"data.source: {name} returns the split {split_name!r}, which is unknown. {suggestion}")
        if not (isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")):
            raise InputError(
                f"data.source: {name} returns a {type(dataset).__name__}, which has no length or no indices"
            )
        validate_image_count(len(dataset), f"{name} ({split_name})")
        items += [(split_name, index) for index in range(len(dataset))]
        source_splits += [split] * len(dataset)

    def locate_row(row: int) -> str:
        return f"{name}, {items[row][0]}[{items[row][1]}]"

    def read_row(row: int) -> tuple[RawImage, Labels]:
        with wrap_read_errors(locate_row(row)):
            return _parse_item(datasets[items[row][0]][items[row][1]], image_column, name)

    def iterate_images(rows: Indices) -> Iterator[RawImage]:
        for row in rows.tolist():
            image, labels = read_row(row)
            if str(labels) != str(records[row]):
                raise InputError(
                    f"{locate_row(row)} has other labels when it is read again; do not shuffle the dataset"
                )
            yield image

    records += (read_row(row)[1] for row in range(len(items)))
    columns = {}
    for column in dict.fromkeys(column for record in records for column in record):
        class_names = {key: _get_class_names(dataset, column) for key, dataset in datasets.items()}
        values = ((class_names[key], record.get(column)) for (key, _), record in zip(items, records, strict=True))
        columns[column] = np.fromiter((names.get(value, value) for names, value in values), object)
    return Source(
        name=name,
        columns=columns,
        source_splits=np.array(source_splits),
        iterate_images=iterate_images,
        locate_row=locate_row,
    )


def _parse_item(item: Any, image_column: str | None, source_name: str) -> tuple[RawImage, Labels]:
    """Return the image and the scalar labels of `(image, label)`, `(image, labels by name)` or a record."""
    if isinstance(item, Mapping):
        candidates = [
            key
            for key, value in item.items()
            if isinstance(value, Image.Image | Path | bytes)
            or key in (image_column, *USUAL_NAMES)
            or np.ndim(value) > 1
        ]
        image, fields = item[choose_image_column(candidates, image_column, source_name)], item
        image = (image["bytes"] or image["path"]) if isinstance(image, Mapping) else image  # Hugging Face's, undecoded
    else:
        image, fields = item[0], item[1] if isinstance(item[1], Mapping) else {"label": item[1]}
    labels: Labels = {}
    for key, value in fields.items():
        value = value.tolist() if hasattr(value, "tolist") and np.ndim(value) <= 1 else value
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        entries = {f"{key}_{i}": v for i, v in enumerate(value)} if isinstance(value, list | tuple) else {key: value}
        labels |= {str(k): v for k, v in entries.items() if isinstance(v, str | int | float | None)}
    if isinstance(image, str | Path):
        return Path(image), labels
    if isinstance(image, Image.Image | bytes):
        return image, labels
    if not is_image_shape(shape := np.shape(image)):
        raise ValueError(f"the image has the shape {shape}, not [H, W], [H, W, C] or [C, H, W]")
    return move_channels_last(np.asarray(image)), labels


def _get_class_names(dataset: Any, column: str) -> dict[object, object]:
    """Return the names of the class indices in `column`. In Hugging Face's datasets, -1 means no label."""
    features = getattr(dataset, "features", None)
    if names := getattr(features.get(column) if isinstance(features, Mapping) else None, "names", None):
        return {-1: None, **dict(enumerate(names))}
    return dict(enumerate(getattr(dataset, "classes", ()))) if column == "label" else {}
