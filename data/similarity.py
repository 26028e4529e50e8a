"""Finds images that are copies of one another: identical, or rescaled."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from funnel.data.readers.source import Indices

THUMBNAIL_SIDE, BLUR_SIGMA = 16, 0.7
CHUNK_SIZE, NEIGHBOR_COUNT = 4096, 7
MIN_CONTRAST = 2.0  # a flatter image is a copy only of an identical one
MAX_COLOR_DIFFERENCE = 4.0
MIN_SCALE_RATIO, MAX_ASPECT_DIFFERENCE = 1.2, 0.05

# These are RMS differences between thumbnails, relative to their contrast. Distinct images can be very similar, so the
# wider tolerances apply only to files whose sizes suggest rescaling, and the widest only to the nearest neighbour.
SAME_SIZE_TOLERANCE, RESCALED_TOLERANCE, NEAREST_RESCALED_TOLERANCE = 0.012, 0.07, 0.15
SEARCH_RADIUS = 0.2
MAX_DISTANCE_RATIO = 0.4  # to that of the last neighbour: among many similar images, a copy must be much nearer

type Floats = NDArray[np.float32]


def identify_images(paths: Iterable[Path], original_sizes: Indices | None = None) -> Indices:
    """Return an ID for each image in the .npy files at `paths`. Copies have the same ID.

    `original_sizes`, `[N, 2]`, are those before the images were scaled to a common size.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    index_by_digest: dict[bytes, int] = {}
    distinct_indices, thumbnails, colors = [], bytearray(), bytearray()
    for image in (image for path in paths for image in _iterate_images(path)):
        new_index = len(index_by_digest)
        distinct_indices.append(index_by_digest.setdefault(hashlib.sha256(image).digest()[:16], new_index))
        if distinct_indices[-1] == new_index:
            picture = Image.merge("RGB" if len(image) == 3 else "L", list(map(Image.fromarray, image)))
            thumbnail = picture.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX)
            thumbnails += thumbnail.convert("L").tobytes()
            colors += thumbnail.reduce(THUMBNAIL_SIDE).tobytes()
    count, first_rows = len(index_by_digest), np.unique(distinct_indices, return_index=True)[1]
    pairs = _find_similar_pairs(
        np.frombuffer(thumbnails, np.uint8).reshape(count, THUMBNAIL_SIDE, THUMBNAIL_SIDE),
        np.frombuffer(colors, np.uint8).reshape(count, -1),
        np.ones((count, 2), int) if original_sizes is None else original_sizes[first_rows],
    )
    components = connected_components(coo_array((np.ones(len(pairs)), pairs.T), (count, count)), directed=False)[1]
    return np.asarray(components[distinct_indices], np.int64)


def _iterate_images(path: Path) -> Iterator[NDArray[np.uint8]]:
    images = np.load(path, mmap_mode="r")
    with path.open("rb") as file:  # the pages of a memory map would count towards the process's memory
        file.seek(images.offset)
        for _ in range(len(images)):
            yield np.frombuffer(file.read(images.strides[0]), np.uint8).reshape(images.shape[1:])


def _blur(thumbnails: NDArray[np.uint8]) -> Floats:
    from scipy.ndimage import gaussian_filter

    return np.asarray(gaussian_filter(thumbnails.astype(np.float32), BLUR_SIGMA, axes=(1, 2)))


def _find_similar_pairs(thumbnails: NDArray[np.uint8], colors: NDArray[np.uint8], sizes: Indices) -> Indices:
    """Return `[pairs, 2]`. The nearest neighbours in the lowest spatial frequencies are compared in full."""
    from scipy.fft import dctn
    from scipy.spatial import KDTree

    features = np.empty((len(thumbnails), 15))
    chunks = np.split(np.arange(len(thumbnails)), range(CHUNK_SIZE, len(thumbnails), CHUNK_SIZE))
    for chunk in chunks:
        blurred = _blur(thumbnails[chunk])
        frequencies = dctn(blurred, axes=(1, 2), norm="ortho")[:, :4, :4].reshape(-1, 16)[:, 1:]
        features[chunk] = frequencies / (THUMBNAIL_SIDE * blurred.std((1, 2)).clip(MIN_CONTRAST)[:, None])
    radius = SEARCH_RADIUS if (sizes != sizes[0]).any() else 2 * SAME_SIZE_TOLERANCE
    tree, pairs = KDTree(features), []
    for chunk in chunks:
        distances, neighbors = tree.query(features[chunk], NEIGHBOR_COUNT + 1, eps=1, distance_upper_bound=radius)
        rows, columns = np.nonzero((neighbors < len(features)) & (neighbors != chunk[:, None]))
        a, b = chunk[rows], neighbors[rows, columns]
        has_same_color = np.abs(colors[a].astype(int) - colors[b]).max(1) <= MAX_COLOR_DIFFERENCE
        tolerances = np.where(columns <= 1, NEAREST_RESCALED_TOLERANCE, RESCALED_TOLERANCE)  # column 0 is itself
        tolerances *= distances[rows, columns] < MAX_DISTANCE_RATIO * distances[rows, -1]
        is_copy = _compare_thumbnails(_blur(thumbnails[a]), _blur(thumbnails[b]), sizes[a] / sizes[b], tolerances)
        pairs.append(np.column_stack([a, b])[is_copy & has_same_color])
    return np.concatenate(pairs)


def _compare_thumbnails(
    a: Floats, b: Floats, size_ratios: NDArray[np.float64], rescaled_tolerances: NDArray[np.float64]
) -> NDArray[np.bool]:
    """Return whether each of `a` is a copy of the corresponding one of `b`."""
    contrast, difference = np.minimum(a.std((1, 2)), b.std((1, 2))), a - b
    is_equal = np.sqrt(np.square(difference).mean((1, 2))) < SAME_SIZE_TOLERANCE * contrast
    # Subsampling shifts an image by a fraction of a pixel, which adds a multiple of its gradient.
    for gradient in np.gradient((a + b) / 2, axis=(1, 2)):
        shift = (difference * gradient).sum((1, 2)) / np.square(gradient).sum((1, 2)).clip(1e-6)
        difference = difference - shift.clip(-0.5, 0.5)[:, None, None] * gradient
    log_height, log_width = np.log(size_ratios).T
    is_rescaled = (abs(log_height) >= np.log(MIN_SCALE_RATIO)) & (abs(log_height - log_width) < MAX_ASPECT_DIFFERENCE)
    is_similar = np.sqrt(np.square(difference).mean((1, 2))) < rescaled_tolerances * contrast
    return np.asarray((contrast >= MIN_CONTRAST) & (is_equal | (is_rescaled & is_similar)))
