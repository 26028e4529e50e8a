"""Reads the built-in datasets: tinted digits, and CIFAR-10 in its binary or Python edition."""

import hashlib
import pickle
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image

from funnel.core.cache import get_cache_directory
from funnel.core.errors import InputError
from funnel.core.files import wrap_read_errors
from funnel.data.readers.source import TEST, TRAIN, Source

TINTS = {"blue": (0.2, 0.4, 1.0), "green": (0.2, 1.0, 0.3), "red": (1.0, 0.2, 0.2), "yellow": (1.0, 0.9, 0.1)}
CIFAR_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
CIFAR_BATCH_NAMES = (*(f"data_batch_{i}" for i in range(1, 6)), "test_batch")
CIFAR_RECORD_BYTES = 1 + 3 * 32 * 32


def load_digits() -> Source:
    """Return scikit-learn's digits at 16 x 16, each in one of `TINTS` at random."""
    from sklearn import datasets

    digits = datasets.load_digits()
    originals = (digits.images * 255 / 16).round().astype(np.uint8)
    gray = np.array([Image.fromarray(image).resize((16, 16), Image.Resampling.BILINEAR) for image in originals])
    tint_indices = np.random.default_rng(0).permutation(len(gray)) % len(TINTS)
    images = (gray[..., None] * np.array(list(TINTS.values()))[tint_indices, None, None]).round().astype(np.uint8)
    tint_names = np.array(list(TINTS))[tint_indices]
    return Source(
        name="digits",
        columns={"label": tint_names, "tint": tint_names, "digit": digits.target},
        source_splits=np.full(len(images), TRAIN),
        iterate_images=lambda rows: iter(images[rows]),
        locate_row=lambda row: f"digits, image {row}",
        is_uniform=True,
    )


def download_cifar10() -> Source:
    from torchvision.datasets import CIFAR10

    root = get_cache_directory() / "downloads"
    try:
        with FileLock(root / "cifar10.lock"):
            CIFAR10(root, download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Cannot download CIFAR-10: {error}. To use a local copy, set data.source=PATH "
            "(its directory, in either edition, or an .npz)."
        ) from error
    return read_cifar10(root / CIFAR10.base_folder)


def find_cifar10(root: Path) -> Path | None:
    """Return the directory with CIFAR-10's batches, if it is `root` or directly in `root`."""
    candidates = (root, root / "cifar-10-batches-bin", root / "cifar-10-batches-py")
    return next((directory for directory in candidates if any(directory.glob("data_batch_[1-5]*"))), None)


def read_cifar10(directory: Path) -> Source:
    is_binary = any(directory.glob("data_batch_*.bin"))
    paths = [directory / (f"{name}.bin" if is_binary else name) for name in CIFAR_BATCH_NAMES]
    batches = []
    for path in paths:
        with wrap_read_errors(path):
            batches.append(_read_binary_batch(path) if is_binary else _read_python_batch(path))
    records = np.concatenate(batches)
    return Source(
        name=str(directory),
        columns={"label": np.array(CIFAR_CLASSES)[records[:, 0]]},
        source_splits=np.repeat([TRAIN] * 5 + [TEST], [len(batch) for batch in batches]),
        iterate_images=lambda rows: (records[row, 1:].reshape(3, 32, 32).transpose(1, 2, 0) for row in rows),
        locate_row=lambda row: f"{directory}, image {row}",
        files=[directory, *paths],
        is_uniform=True,
    )


def _read_binary_batch(path: Path) -> NDArray[np.uint8]:
    content = np.fromfile(path, np.uint8)
    labels = content[::CIFAR_RECORD_BYTES]
    if not content.size or content.size % CIFAR_RECORD_BYTES or labels.max() >= len(CIFAR_CLASSES):
        raise ValueError("it is truncated, or not a batch of CIFAR-10")
    return content.reshape(-1, CIFAR_RECORD_BYTES)


def _read_python_batch(path: Path) -> NDArray[np.uint8]:
    from torchvision.datasets import CIFAR10

    content = path.read_bytes()
    published_md5 = dict(CIFAR10.train_list + CIFAR10.test_list)[path.name]
    if hashlib.md5(content).hexdigest() != published_md5:
        raise ValueError("its MD5 sum is not the published one, and an unknown pickle can execute any code")
    batch = pickle.loads(content, encoding="latin1")
    return np.column_stack([np.array(batch["labels"], np.uint8), batch["data"]])
