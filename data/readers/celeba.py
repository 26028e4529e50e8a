"""Reads CelebA in the layouts of its authors, torchvision and Kaggle, and CelebAMask-HQ."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from funnel.core.errors import InputError
from funnel.core.files import read_text, wrap_read_errors
from funnel.data.readers.image_list import read_image_list
from funnel.data.readers.label_table import LabelTable, strip_cells
from funnel.data.readers.source import SOURCE_SPLITS, Source

ATTRIBUTES_STEMS = ("list_attr_celeba", "celebamask-hq-attribute-anno")
OPTIONAL_COLUMN_STEMS = {"split": "list_eval_partition", "identity": "identity_celeba"}
IMAGE_DIRECTORIES = ("img_align_celeba/img_align_celeba", "img_align_celeba", "Img/img_align_celeba", "CelebA-HQ-img")


def find_annotation_file(root: Path, *stems: str) -> Path | None:
    names = [f"{stem}.{suffix}" for stem in stems for suffix in ("txt", "csv")]
    paths = (path for pattern in ("*", "Anno/*", "Eval/*") for path in sorted(root.glob(pattern, case_sensitive=False)))
    return next((path for path in paths if path.name.lower() in names), None)


def read_celeba(root: Path, attributes_path: Path) -> Source:
    table = _read_attributes(attributes_path)
    dependencies = [root, *sorted(root.glob("*/"))]  # an annotation file may be added to any of these
    for column, stem in OPTIONAL_COLUMN_STEMS.items():
        if path := find_annotation_file(root, stem):
            value_by_file = {cells[0].casefold(): cells[-1] for _, cells in _read_lines(path) if len(cells) == 2}
            file_names = table.columns["file_name"]
            if missing_name := next((name for name in file_names if name.casefold() not in value_by_file), None):
                raise InputError(f"{path} has no line for {missing_name}.")
            split_by_code = dict(zip("012", SOURCE_SPLITS, strict=True)) if column == "split" else {}
            values = (value_by_file[name.casefold()] for name in file_names)
            table.columns[column] = np.array([split_by_code.get(value, value) for value in values], object)
            dependencies.append(path)
    image_directory = next((root / name for name in IMAGE_DIRECTORIES if (root / name).is_dir()), root)
    source = read_image_list(root, [table], image_directory)
    return replace(source, files=[*dependencies, *source.files])


def _read_attributes(path: Path) -> LabelTable:
    lines = _read_lines(path)
    with wrap_read_errors(path):
        stated_count = int(lines.pop(0)[1][0]) if lines and len(lines[0][1]) == 1 else None
        header = lines.pop(0)[1] if lines else []
    # The authors' header has no name for the file column.
    attribute_names = header[1:] if header and header[0].lower() == "image_id" else header
    table = LabelTable.from_lines(path, ["file_name", *attribute_names], lines)
    if stated_count is not None and stated_count > len(lines):
        raise InputError(f"{path} is truncated: its first line states {stated_count} images, and it has {len(lines)}.")
    return table


def _read_lines(path: Path) -> list[tuple[int, list[str]]]:
    """Return each line's number and cells. No value contains a separator, so one rule parses .txt and .csv files."""
    lines = enumerate(re.sub('[,;|"]', " ", read_text(path)).splitlines(), 1)
    return [(line_number, cells) for line_number, line in lines if (cells := strip_cells(line.split()))]
