"""Finds image files, and decodes any image to 8-bit pixels."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from funnel.core.errors import InputError
from funnel.core.files import wrap_read_errors
from funnel.data.white_level import PixelRange, WhiteLevels, infer_white_level

type RawImage = Path | bytes | Image.Image | NDArray[Any]  # an array is [H, W] or [H, W, C]

# Without this list, Pillow would pass a PostScript file to Ghostscript, whatever its suffix.
IMAGE_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "TIFF", "WEBP", "GIF")
IMAGE_SUFFIXES = frozenset(
    (".jpg", ".jpeg", ".jfif", ".png", ".pgm", ".ppm", ".pbm", ".bmp", ".tif", ".tiff", ".webp", ".gif")
)
MAX_DIRECTORY_DEPTH = 32


def walk_directory(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[tuple[Path, list[Path]]]:
    """Yield `directory` and each one below it with its files, sorted. Follow links, and skip hidden names."""
    if len(ancestors) > MAX_DIRECTORY_DEPTH:
        raise InputError(f"{directory} exceeds the limit of {MAX_DIRECTORY_DEPTH} nested directories.")
    resolved = directory.resolve()
    if resolved in ancestors:  # a symbolic link forms a cycle
        return
    with wrap_read_errors(directory):
        _, directory_names, file_names = next(directory.walk(follow_symlinks=True, on_error=_raise_error))
    yield directory, [directory / name for name in sorted(file_names) if not name.startswith(".")]
    for name in sorted(directory_names):
        if not name.startswith((".", "__MACOSX")):
            yield from walk_directory(directory / name, (*ancestors, resolved))


def _raise_error(error: OSError) -> None:
    raise error


def is_image_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def list_image_files(directory: Path) -> list[Path]:
    """Return every image file in `directory` or below it, in a deterministic order."""
    return [path for _, paths in walk_directory(directory) for path in paths if is_image_file(path)]


def is_image_shape(shape: tuple[int, ...]) -> bool:
    """Return whether `shape` is [H, W], [H, W, C] or [C, H, W]."""
    return len(shape) == 2 or (len(shape) == 3 and (shape[2] in (1, 3, 4) or shape[0] in (1, 3)))


def move_channels_last(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return `pixels`, whose shape is that of an image, as [H, W] or [H, W, C]."""
    pixels = pixels.transpose(1, 2, 0) if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4) else pixels
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


class ImageInfo(NamedTuple):
    shape: tuple[int, int, int]  # (C, H, W) after EXIF rotation
    pixel_range: PixelRange | None  # None for 8-bit pixels


def read_image(path: Path, channel_count: int) -> NDArray[np.uint8]:
    """Return the image at `path` at its own size, `[C, H, W]`."""
    with wrap_read_errors(path):
        pixel_range = inspect_image(path).pixel_range
        return decode_image(path, channel_count, None, WhiteLevels(high_depth=infer_white_level(pixel_range)))


def inspect_image(raw_image: RawImage) -> ImageInfo:
    """Describe an image. An 8-bit file is described from its header alone."""
    if isinstance(raw_image, np.ndarray):
        pixel_range = None if raw_image.dtype == np.uint8 else PixelRange.from_pixels(raw_image)
        return ImageInfo((1 if raw_image.ndim == 2 else 3, raw_image.shape[0], raw_image.shape[1]), pixel_range)
    with _open_image(raw_image) as image:
        # `getexif` decodes a PNG whose header has no EXIF data.
        is_transposed = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        width, height = image.size[::-1] if is_transposed else image.size
        pixel_range = PixelRange.from_pixels(np.asarray(image)) if image.mode[0] in "IF" else None
        return ImageInfo((1 if Image.getmodebase(image.mode) == "L" else 3, height, width), pixel_range)


def decode_image(
    raw_image: RawImage, channel_count: int, size: tuple[int, int] | None, white_levels: WhiteLevels
) -> NDArray[np.uint8]:
    """Return `[C, H, W]`. With `size`, (height, width), scale the image to cover it and crop it at the centre."""
    if isinstance(raw_image, np.ndarray):
        pixels = raw_image if raw_image.dtype == np.uint8 else raw_image.astype(np.float64)
        raw_image, white_levels = Image.fromarray(white_levels.scale_pixels(pixels)), WhiteLevels()
    with _open_image(raw_image) as original:
        if size:
            original.draft(None, (2 * max(size),) * 2)  # a large JPEG decodes much faster at a reduced scale
        tags = getattr(raw_image, "tag_v2", None) or getattr(original, "tag_v2", {})  # a copy has no TIFF tags
        is_zero_white = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
        ImageOps.exif_transpose(original, in_place=True)
        image = _convert_to_8_bit(original, "L" if channel_count == 1 else "RGB", white_levels, is_zero_white)
    if size and image.size != size[::-1]:
        image = ImageOps.fit(image, size[::-1], Image.Resampling.BICUBIC)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy()


def _open_image(raw_image: Path | bytes | Image.Image) -> Image.Image:
    if isinstance(raw_image, Image.Image):
        return raw_image.copy()  # the caller may change it and close it
    try:
        return Image.open(io.BytesIO(raw_image) if isinstance(raw_image, bytes) else raw_image, formats=IMAGE_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"it is corrupt, or not an image ({', '.join(IMAGE_FORMATS)})") from None


def _convert_to_8_bit(image: Image.Image, mode: str, white_levels: WhiteLevels, is_zero_white: bool) -> Image.Image:
    if image.mode[0] in "IF":  # Pillow's own conversion clips at 255, and it inverts only TIFFs of up to 8 bits
        pixels = white_levels.scale_pixels(np.asarray(image))
        return Image.fromarray(~pixels if is_zero_white else pixels).convert(mode)
    if image.has_transparency_data:  # the colour of a transparent pixel is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert(mode)
    return image if white_levels.eight_bit == 255 else Image.fromarray(white_levels.scale_pixels(np.asarray(image)))
