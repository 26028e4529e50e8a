"""Allocates images to Funnel's four splits, respecting the source's own splits. Fingerprints depend on the result."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from funnel.core.errors import InputError
from funnel.data.dataset import SPLITS, Secret
from funnel.data.readers.source import TEST, TRAIN, VALIDATION, Indices

# For each held-out split: its fraction of all images, and the size beyond which more would add little precision.
HELD_OUT_SIZES = {"calibration": (0.10, 2_000), "search": (0.15, 5_000), "test": (0.15, 10_000)}
# If the source's validation split has this many images, training images extend its two parts to no more than this.
SUFFICIENT_VALIDATION_SIZE = 1_000
UNASSIGNED = ""


def make_splits(
    secrets: Sequence[Secret], labels: Indices, groups: Indices, source_splits: Indices, limit: int | None = None
) -> dict[str, Indices]:
    """Return each split's rows, shuffled, and about `limit` in total.

    `labels` is `[N, secrets]`. `groups` are consecutive indices from 0, and none spans two `source_splits`.
    """
    rng = np.random.default_rng(0)  # constant, so that sweeps with different seeds are scored on the same images
    split_assignment = _assign_groups(secrets, labels, groups, source_splits, rng)[groups]
    splits = {name: np.flatnonzero(split_assignment == name) for name in SPLITS}
    if limit is not None and limit < len(labels):
        splits = {
            name: rows[_sample_stratified(labels[rows], len(rows) * limit // len(labels), rng)]
            for name, rows in splits.items()
        }
    return {name: rng.permutation(rows) for name, rows in splits.items()}


def _assign_groups(
    secrets: Sequence[Secret], labels: Indices, groups: Indices, source_splits: Indices, rng: np.random.Generator
) -> NDArray[np.str_]:
    """Return the name of each group's split."""
    _, first_rows, group_sizes = np.unique(groups, return_index=True, return_counts=True)
    group_sources = source_splits[first_rows]
    ranks = _sample_stratified_ranks(np.column_stack([group_sources, labels[first_rows]]), rng)
    assignment = np.where(group_sources == TEST, "test", UNASSIGNED).astype("U11")
    allowed_sources = {
        "train": [TRAIN],
        "test": [] if (source_splits == TEST).any() else [TRAIN],
        "calibration": [VALIDATION, TRAIN],
        "search": [VALIDATION, TRAIN],
    }

    def list_unassigned(candidates: Indices, sources: list[int]) -> Indices:
        candidates = candidates[(assignment[candidates] == UNASSIGNED) & np.isin(group_sources[candidates], sources)]
        order = np.lexsort((ranks[candidates], -group_sources[candidates]))  # validation before train
        return np.asarray(candidates[order], np.int64)

    def fill_split(split: str, source: int, target_size: float) -> None:
        queue = list_unassigned(np.arange(len(group_sizes)), [source])
        missing_count = target_size - group_sizes[assignment == split].sum()
        queue = queue[group_sizes[queue] < 2 * missing_count]  # one very large group must not block the others
        assignment[queue[np.cumsum(group_sizes[queue]) - group_sizes[queue] / 2 < missing_count]] = split

    # First, every split gets every class. The rarest classes go first, because they are in the fewest groups.
    for secret_name, class_name, rows in sorted(_iterate_classes(secrets, labels), key=lambda item: len(item[2])):
        class_groups = np.unique(groups[rows])
        for split, sources in allowed_sources.items():
            if split in assignment[class_groups]:
                continue
            if not len(available := list_unassigned(class_groups, sources)):
                group_note = f" in {len(class_groups)} group(s)" if len(group_sizes) < len(groups) else ""
                raise InputError(
                    f"data.secret: the class {class_name!r} of {secret_name!r} has {len(rows)} image(s){group_note}, "
                    f"and none is available for the {split} split. Each of the four splits needs every class: "
                    "add images, or merge or remove the class."
                )
            assignment[available[0]] = split

    target_sizes = {
        split: min(round(fraction * len(labels)), max_count) for split, (fraction, max_count) in HELD_OUT_SIZES.items()
    }
    validation_size = (source_splits == VALIDATION).sum()
    calibration_fraction = target_sizes["calibration"] / (target_sizes["calibration"] + target_sizes["search"])
    fill_split("calibration", VALIDATION, validation_size * calibration_fraction)
    assignment[(assignment == UNASSIGNED) & (group_sources == VALIDATION)] = "search"
    max_size = SUFFICIENT_VALIDATION_SIZE if validation_size >= SUFFICIENT_VALIDATION_SIZE else len(labels)
    for split in ("calibration", "search"):
        fill_split(split, TRAIN, min(target_sizes[split], max_size))
    if allowed_sources["test"]:
        fill_split("test", TRAIN, target_sizes["test"])
    assignment[assignment == UNASSIGNED] = "train"
    return assignment


def _iterate_classes(secrets: Sequence[Secret], labels: Indices) -> Iterator[tuple[str, str, Indices]]:
    """Yield the secret's name, the class's name and the rows of each class."""
    for secret, column in zip(secrets, labels.T, strict=True):
        rows_by_class = np.split(np.argsort(column, kind="stable"), np.cumsum(np.bincount(column))[:-1])
        for class_name, rows in zip(secret.classes, rows_by_class, strict=True):
            yield secret.name, class_name, rows


def _sample_stratified_ranks(labels: Indices, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return random ranks in [0, 1), evenly spaced among rows with equal `labels`. Any range of them is stratified."""
    _, strata, counts = np.unique(labels, axis=0, return_inverse=True, return_counts=True)
    order = np.lexsort((rng.random(len(strata)), strata))
    index_in_stratum = np.argsort(order) - (np.cumsum(counts) - counts)[strata]
    ranks: NDArray[np.float64] = (index_in_stratum + rng.random(len(counts))[strata]) / counts[strata]
    return ranks


def _sample_stratified(labels: Indices, count: int, rng: np.random.Generator) -> Indices:
    """Return a stratified sample of `count` rows, plus one row of each class that it would otherwise omit."""
    order = np.argsort(_sample_stratified_ranks(labels, rng), kind="stable")
    first_of_each_class = [np.unique(column, return_index=True)[1] for column in labels[order].T]
    return order[np.unique(np.concatenate([np.arange(count), *first_of_each_class]))]
