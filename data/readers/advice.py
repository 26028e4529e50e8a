"""Says how to load files for which Funnel has no reader."""

import json
from collections.abc import Iterable
from pathlib import Path

FUNCTION_ADVICE = (
    'Write a function that returns a PyTorch or Hugging Face dataset, and set data.source to "loader.py:load_dataset"; '
    "docs/data.md has an example."
)
FORMAT_BY_SUFFIX = {
    **dict.fromkeys((".dcm", ".dicom", ".ima"), "DICOM"),
    **dict.fromkeys((".h5", ".hdf5"), "HDF5"),
    **dict.fromkeys((".nii", ".nii.gz"), "NIfTI"),
    **dict.fromkeys(("-ubyte", "-ubyte.gz"), "IDX"),
    **dict.fromkeys((".heic", ".heif", ".avif"), "HEIF"),
    **dict.fromkeys((".cr2", ".nef", ".arw", ".dng"), "camera raw"),
    **dict.fromkeys((".jp2", ".j2k"), "JPEG 2000"),
    ".jxl": "JPEG XL",
    ".exr": "OpenEXR",
    ".fits": "FITS",
    ".mat": "MATLAB",
    ".npy": "NumPy",
    ".arrow": "Arrow",
}
# The files of torchvision's datasets, relative to their `root`.
TORCHVISION_PATTERNS = {
    **{f"{name}/raw/*-ubyte": name for name in ("MNIST", "FashionMNIST", "KMNIST")},
    "cifar-100-python/*": "CIFAR100",
    "*_32x32.mat": "SVHN",
    "stl10_binary/*": "STL10",
}


def find_unsupported_format(path: Path) -> str | None:
    return next((name for suffix, name in FORMAT_BY_SUFFIX.items() if path.name.lower().endswith(suffix)), None)


def advise_on_files(paths: Iterable[Path]) -> str:
    """Return sentences that say how to load `paths`, none of which Funnel can read."""
    advice = FUNCTION_ADVICE
    for path in paths:
        for pattern, name in TORCHVISION_PATTERNS.items():
            if path.match(pattern):
                root = json.dumps(str(path.parents[pattern.count("/")]), ensure_ascii=False)
                return (
                    f"To read it with torchvision, set data.source to {{kind: torchvision, name: {name}, root: {root}}}"
                )
        if advice == FUNCTION_ADVICE and (format_name := find_unsupported_format(path)):
            advice = f"Funnel has no reader for {format_name} files, such as {path.name}. {FUNCTION_ADVICE}"
    return advice
