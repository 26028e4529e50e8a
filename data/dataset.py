"""Decoded images and their labels, in four splits, as the cache stores them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from funnel.core.cache import get_cache_directory

SPLITS = ("train", "calibration", "search", "test")
METADATA_FILE = "dataset.json"


@dataclass(frozen=True)
class Secret:
    name: str
    classes: tuple[str, ...]


@dataclass(frozen=True)
class Split:
    """The rows are shuffled, so any prefix is a random sample. Every class of every secret is present."""

    images: NDArray[np.uint8]  # [N, C, H, W], memory-mapped and read-only; C is 1 or 3
    labels: NDArray[np.int64]  # [N, secrets], indices into each secret's classes
    groups: NDArray[np.int64]  # [N]; all distinct without `data.group`

    def __len__(self) -> int:
        return len(self.images)

    @property
    def class_priors(self) -> list[NDArray[np.float32]]:
        """The relative frequency of each class, for each secret."""
        return [(np.bincount(column) / len(column)).astype(np.float32) for column in self.labels.T]

    def take_first(self, count: int) -> Self:
        return type(self)(self.images[:count], self.labels[:count], self.groups[:count])


@dataclass(frozen=True, kw_only=True)
class LoadReport:
    """What the loader inferred from the source, and what it omitted."""

    white_level: float = 255
    unlabeled_count: int = 0
    copy_count: int = 0  # images that are a copy of an earlier one
    removed_copy_count: int = 0  # those that the source had in an earlier split than their original


@dataclass(frozen=True)
class Dataset:
    train: Split
    calibration: Split
    search: Split
    test: Split
    secrets: tuple[Secret, ...]
    fingerprint: str  # a hash of the pixels, labels, groups and splits, but of no name or path
    directory: Path
    report: LoadReport = LoadReport()

    @property
    def image_shape(self) -> tuple[int, int, int]:
        channel_count, height, width = self.train.images.shape[1:]
        return channel_count, height, width

    @property
    def splits(self) -> dict[str, Split]:
        return {name: getattr(self, name) for name in SPLITS}

    @classmethod
    def open(cls, directory: Path) -> Self:
        """Memory-map a directory that `load_dataset` wrote, on this machine or another."""
        metadata = json.loads((directory / METADATA_FILE).read_bytes())
        splits = {
            name: Split(
                images=np.load(directory / f"{name}_images.npy", mmap_mode="r"),
                labels=np.load(directory / f"{name}_secrets.npy"),
                groups=np.load(directory / f"{name}_groups.npy"),
            )
            for name in SPLITS
        }
        secrets = tuple(Secret(name, tuple(classes)) for name, classes in metadata["secrets"].items())
        report = LoadReport(**metadata.get("report", {}))
        return cls(**splits, secrets=secrets, fingerprint=metadata["fingerprint"], directory=directory, report=report)


def get_dataset_directory(fingerprint: str) -> Path:
    return get_cache_directory() / "data" / fingerprint


def compute_entropy_bits(labels: ArrayLike) -> float:
    """Return H(S) of the empirical distribution of `labels`."""
    counts = np.unique(np.asarray(labels), return_counts=True)[1]
    frequencies = counts / counts.sum()
    return float(frequencies @ np.log2(1 / frequencies))
