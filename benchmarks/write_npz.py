"""Writes CIFAR-10, Fashion-MNIST or MNIST as the .npz file that the benchmarks read.

    python benchmarks/write_npz.py cifar10 DATA.npz [--source DIRECTORY]
    python benchmarks/write_npz.py fashion-mnist|mnist DATA.npz --source DIRECTORY
    python benchmarks/write_npz.py cifar10-cast DATA.npz [--source DIRECTORY]

For CIFAR-10, DIRECTORY has the binary or Python edition; without it, the dataset is downloaded. For the others, it has
the four gzipped IDX files. Fashion-MNIST is padded to 32 x 32 and MNIST is cropped to 24 x 24. Each is then averaged
down to half that size, and repeated in three channels.

cifar10-cast has an incidental secret: whether a photograph is warmer than the median, in mean red less mean blue. It
is a fifth of CIFAR-10, averaged down to 16 x 16.
"""

import argparse
import gzip
from functools import partial
from pathlib import Path

import numpy as np

from funnel.data.readers.builtin import download_cifar10, find_cifar10, read_cifar10
from funnel.data.readers.source import TEST, TRAIN


def load_cifar10(directory: Path | None) -> dict[str, np.ndarray]:
    source = read_cifar10(find_cifar10(directory) or directory) if directory else download_cifar10()
    labels = np.unique(source.columns["label"], return_inverse=True)[1]  # CIFAR-10 numbers its classes alphabetically
    arrays = {}
    for name, source_split in [("train", TRAIN), ("test", TEST)]:
        indices = np.flatnonzero(source.source_splits == source_split)
        arrays |= {f"x_{name}": np.array(list(source.iterate_images(indices))), f"y_{name}": labels[indices]}
    return arrays


def load_cifar10_cast(directory: Path | None) -> dict[str, np.ndarray]:
    cifar10, arrays = load_cifar10(directory), {}
    images = {name: cifar10[f"x_{name}"][::5].reshape(-1, 16, 2, 16, 2, 3).mean((2, 4)) for name in ("train", "test")}
    casts = {name: split.mean((1, 2)) @ [1, 0, -1] for name, split in images.items()}
    for name, split in images.items():
        arrays[f"x_{name}"] = split.round().astype(np.uint8)
        arrays[f"y_{name}"] = (casts[name] > np.median(casts["train"])).astype(int)
    return arrays


def read_idx(path: Path) -> np.ndarray:
    """Return the uint8 array in a gzipped IDX file."""
    content = gzip.decompress(path.read_bytes())
    dimension_count = content[3]
    shape = np.frombuffer(content, ">u4", dimension_count, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * dimension_count).reshape(shape)


def load_idx_dataset(side: int, directory: Path) -> dict[str, np.ndarray]:
    arrays, crop = {}, slice(16 - side, 16 + side)
    for name, prefix in [("train", "train"), ("test", "t10k")]:
        padded = np.pad(read_idx(directory / f"{prefix}-images-idx3-ubyte.gz"), [(0, 0), (2, 2), (2, 2)])
        downsampled = padded[:, crop, crop].reshape(-1, side, 2, side, 2).mean((2, 4)).round().astype(np.uint8)
        arrays[f"x_{name}"] = downsampled[..., None].repeat(3, axis=3)
        arrays[f"y_{name}"] = read_idx(directory / f"{prefix}-labels-idx1-ubyte.gz")
    return arrays


def main() -> None:
    loaders = {
        "cifar10": load_cifar10,
        "cifar10-cast": load_cifar10_cast,
        "fashion-mnist": partial(load_idx_dataset, 16),
        "mnist": partial(load_idx_dataset, 12),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", choices=loaders)
    parser.add_argument("npz_path", type=Path, metavar="DATA.npz")
    parser.add_argument("--source", type=Path, metavar="DIRECTORY")
    args = parser.parse_args()
    if args.dataset.endswith("mnist") and not args.source:
        parser.error(f"{args.dataset} requires --source")
    np.savez(args.npz_path, **loaders[args.dataset](args.source))


if __name__ == "__main__":
    main()
