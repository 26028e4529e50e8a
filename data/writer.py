"""Decodes a source's images into the arrays that `Dataset.open` memory-maps."""

import hashlib
import math
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import Progress

from funnel.core.errors import InputError
from funnel.core.files import wrap_read_errors
from funnel.data.decode import RawImage, decode_image, inspect_image
from funnel.data.readers.source import Indices, Source
from funnel.data.settings import DataSettings
from funnel.data.white_level import WhiteLevels, infer_white_level

# Without `data.size`, images keep their size if they all have the same one, with no side longer than this.
MAX_UNSCALED_SIDE = 128
DEFAULT_SIZE = (64, 64)
THREAD_COUNT = 8
IMAGES_PER_THREAD = 16  # at a time, which bounds the memory in use


@dataclass(frozen=True)
class ImageFormat:
    """How a source's images are decoded."""

    channel_count: int
    size: tuple[int, int]
    white_levels: WhiteLevels
    white_level: float  # that of the deepest images
    has_high_depth: bool
    original_sizes: Indices  # [source rows, 2]; zero for a row that is not used


def choose_image_format(source: Source, splits: dict[str, Indices], settings: DataSettings) -> ImageFormat:
    rows, shapes, pixel_range = np.sort(np.concatenate(list(splits.values()))), np.zeros((len(source), 3), int), None
    inspected_rows = rows[:1] if source.is_uniform else rows
    for row, info in zip(
        inspected_rows, _map_images(inspect_image, source, inspected_rows, "Checking images"), strict=True
    ):
        shapes[rows if source.is_uniform else row] = info.shape
        if info.pixel_range:
            pixel_range = info.pixel_range.merge(pixel_range or info.pixel_range)

    color_rows = np.flatnonzero(shapes[:, 0] == 3)
    if settings.channels is None and 0 < len(color_rows) < len(rows) / 2:
        raise InputError(
            f"{len(color_rows):,} of {len(rows):,} images are stored in colour, such as "
            f"{source.locate_row(int(color_rows[0]))}, and the others in greyscale. The number of channels determines "
            "the bandwidth, so set data.channels to 1 or 3."
        )
    (height, width), sizes = shapes[rows[0], 1:].tolist(), shapes[rows, 1:]
    keeps_size = (sizes == sizes[0]).all() and max(height, width) <= MAX_UNSCALED_SIDE
    white_level = infer_white_level(pixel_range, settings.white_level)
    return ImageFormat(
        channel_count=settings.channels or int(shapes[:, 0].max()),
        size=settings.height_width or ((height, width) if keeps_size else DEFAULT_SIZE),
        white_levels=WhiteLevels(high_depth=white_level) if pixel_range else WhiteLevels(eight_bit=white_level),
        white_level=white_level,
        has_high_depth=pixel_range is not None,
        original_sizes=shapes[:, 1:],
    )


def write_images(
    source: Source, splits: dict[str, Indices], image_format: ImageFormat, directory: Path
) -> NDArray[np.uint8]:
    """Read `source` sequentially, and write each image at its index in its split's file. Return each row's maximum."""
    destinations = sorted((row, name, i) for name, rows in splits.items() for i, row in enumerate(rows.tolist()))
    rows, channel_count, size = (
        np.array([row for row, _, _ in destinations]),
        image_format.channel_count,
        image_format.size,
    )
    image_bytes = channel_count * math.prod(size)
    if (total_bytes := image_bytes * len(rows)) > shutil.disk_usage(directory).free:
        raise InputError(
            f"Decoded, {source.name} takes {total_bytes / 1e9:,.1f} GB, more than is free in {directory.parent}. "
            "Reduce data.size or data.limit, or set FUNNEL_CACHE to a larger disk."
        )

    brightest_values = np.zeros(len(source), np.uint8)
    # The dirty pages of a writable memory map would count towards the process's memory, so these are plain writes.
    with ExitStack() as stack:
        files = {name: stack.enter_context((directory / f"{name}_images.npy").open("wb")) for name in splits}
        for name, file in files.items():
            header = {"descr": "|u1", "fortran_order": False, "shape": (len(splits[name]), channel_count, *size)}
            np.lib.format.write_array_header_1_0(file, header)
        offsets = {name: file.tell() for name, file in files.items()}
        decode = partial(decode_image, channel_count=channel_count, size=size, white_levels=image_format.white_levels)
        images = _map_images(decode, source, rows, "Decoding images")
        for (row, name, index), image in zip(destinations, images, strict=True):
            files[name].seek(offsets[name] + index * image_bytes)
            files[name].write(image.data)
            brightest_values[row] = image.max()
    return brightest_values


def compute_fingerprint(directory: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(directory.glob("*.npy")):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def _map_images[T](function: Callable[[RawImage], T], source: Source, rows: Indices, description: str) -> Iterator[T]:
    """Yield `function` of each of the images at `rows`, in order. Threads suffice, because Pillow releases the GIL."""

    def process_batch(batch: tuple[tuple[int, RawImage], ...]) -> list[T]:
        results = []
        for row, raw_image in batch:
            with wrap_read_errors(source.locate_row(row)):
                results.append(function(raw_image))
        return results

    console = Console(stderr=True)
    progress = Progress(console=console, transient=True, disable=not console.is_terminal)
    with progress, ThreadPoolExecutor(THREAD_COUNT) as pool:
        task = progress.add_task(description, total=len(rows))
        images = zip(rows.tolist(), source.iterate_images(rows), strict=True)
        for window in batched(images, THREAD_COUNT * IMAGES_PER_THREAD):
            yield from chain.from_iterable(pool.map(process_batch, batched(window, IMAGES_PER_THREAD)))
            progress.advance(task, len(window))
