"""Rejects directories that only resemble one directory for each class: masks, shards and unreadable classes."""

import re
from collections.abc import Sequence
from pathlib import Path

from funnel.core.errors import InputError
from funnel.core.files import wrap_read_errors
from funnel.data.decode import is_image_file, read_image
from funnel.data.readers.advice import advise_on_files, find_unsupported_format
from funnel.data.readers.source import SOURCE_SPLIT_BY_NAME

MASK_WORDS = {"mask", "masks", "seg", "segmentation", "gt", "groundtruth", "label", "labels", "anno", "annotations"}
IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages", "annotations", "masks", "unlabeled", "unlabelled"}
SHARD_WORDS = {
    "part",
    "shard",
    "batch",
    "fold",
    "chunk",
    "set",
    "vol",
    "volume",
    "disc",
    "disk",
    "subset",
    "data",
    "extra",
}
SHARD_PATTERN = re.compile(rf"0\d+000|(.*[_ -])?({'|'.join(sorted(SHARD_WORDS))})[_ -]?\d+|(train|test|val)[A-Z]")
DOCUMENT_SUFFIXES = {".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".pdf", ".html", ".py"}
MAX_MASK_LEVELS, SAMPLE_COUNT = 32, 5


def list_words(name: str) -> set[str]:
    return set(re.findall("[^\\W\\d_]+", name.lower()))


def list_container_names(class_names: set[str]) -> list[str]:
    """Return those of `class_names` that describe how files are stored, and not what they show."""
    storage_words = IMAGE_WORDS | SHARD_WORDS | SOURCE_SPLIT_BY_NAME.keys()
    if all(SHARD_PATTERN.fullmatch(name) or set() < list_words(name) <= storage_words for name in class_names):
        return sorted(class_names)
    # Beside a class `no_masks`, `masks` is a class too.
    class_words = {word for name in class_names if not list_words(name) <= IMAGE_WORDS for word in list_words(name)}
    return sorted(name for name in class_names if set() < list_words(name) <= IMAGE_WORDS - class_words)


def validate_no_masks(root: Path, image_paths: Sequence[Path]) -> None:
    """Raise `InputError` if some of `image_paths` seem to be masks of the others."""
    path_by_stem: dict[tuple[Path, str], Path] = {}
    paths_by_pattern: dict[str, list[Path]] = {}
    for path in image_paths:
        if (other := path_by_stem.setdefault((path.parent, path.stem), path)).suffix.lower() != path.suffix.lower():
            paths_by_pattern.setdefault(f"*{path.suffix}", []).append(path)
            paths_by_pattern.setdefault(f"*{other.suffix}", []).append(other)
    for path in image_paths:
        match = re.fullmatch(r"(.+)([_. -][^\W\d_]+)(?:[_-]?\d+)?", path.stem)
        if match and (other_path := path_by_stem.get((path.parent, match[1]))) and list_words(match[2]) & MASK_WORDS:
            raise _build_mask_error(path, other_path, f"*{match[2]}*")
        patterns = [f"*{match[2]}*"] if match else []
        patterns += [f"{name}/*" for name in path.parts[len(root.parts) : -1] if list_words(name) & MASK_WORDS]
        for pattern in patterns:
            paths_by_pattern.setdefault(pattern, []).append(path)
    for pattern, paths in paths_by_pattern.items():
        if 10 * len(paths) >= len(image_paths) and all(map(_has_few_levels, _sample_evenly(paths))):
            others = _sample_evenly(sorted(set(image_paths).difference(paths)))
            if photograph := next((path for path in others if not _has_few_levels(path)), None):
                raise _build_mask_error(paths[0], photograph, pattern)


def _sample_evenly(paths: Sequence[Path]) -> Sequence[Path]:
    return paths[:: len(paths) // SAMPLE_COUNT + 1]


def _has_few_levels(path: Path) -> bool:
    with wrap_read_errors(path):
        return len(set(read_image(path, 1).tobytes())) <= MAX_MASK_LEVELS


def _build_mask_error(mask: Path, image: Path, pattern: str) -> InputError:
    return InputError(
        f"{mask} seems to be a mask, beside images such as {image}. "
        f"Set data.exclude to ['{pattern}'] to omit the masks, or to [] if they are images too."
    )


def validate_classes_readable(files_by_class: dict[Path, list[Path]]) -> None:
    """Raise `InputError` for a class directory with images in a format that Funnel does not read."""
    for directory, paths in files_by_class.items():
        image_stems = {path.stem for path in paths if is_image_file(path)}
        unreadable = [
            path
            for path in paths
            if path.stem not in image_stems  # a file of the same name only accompanies its image
            and (find_unsupported_format(path) or not (image_stems or path.suffix.lower() in DOCUMENT_SUFFIXES))
        ]
        if unreadable:
            raise InputError(
                f"{len(unreadable):,} files in {directory} cannot be read, such as {unreadable[0].name}. "
                f"To omit them, list them in data.exclude. {advise_on_files(unreadable)}"
            )
