import numpy as np
import pytest
from PIL import ExifTags, Image

from funnel.core.errors import InputError
from funnel.data.decode import decode_image, inspect_image, list_image_files, read_image
from funnel.data.white_level import WhiteLevels

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)


@pytest.mark.parametrize("suffix", ["png", "ppm", "bmp", "tiff", "webp"])
def test_lossless_formats_preserve_the_pixels(tmp_path, suffix):
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}", lossless=True)
    assert np.array_equal(read_image(path, 3), PIXELS.transpose(2, 0, 1))


@pytest.mark.parametrize("suffix", ["png", "pgm", "tiff"])
def test_16_bit_pixels_are_scaled_not_clipped(tmp_path, suffix):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(path := tmp_path / f"a.{suffix}")
    assert inspect_image(path).shape == (1, 4, 6)
    assert np.array_equal(read_image(path, 1)[0], PIXELS[..., 0])


@pytest.mark.parametrize(("mode", "suffix"), [("P", "png"), ("RGBA", "png"), ("CMYK", "tiff")])
def test_color_modes_convert_to_rgb_and_grayscale(tmp_path, mode, suffix):
    Image.new("RGB", (2, 2), (255, 0, 0)).convert(mode).save(path := tmp_path / f"a.{suffix}")
    assert inspect_image(path).shape == (3, 2, 2)
    assert read_image(path, 3)[:, 0, 0].tolist() == [255, 0, 0]
    assert read_image(path, 1)[:, 0, 0].tolist() == [76]


def test_transparency_is_composited_on_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(path := tmp_path / "a.png")
    assert (read_image(path, 3) == 255).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    pixels = np.zeros((16, 32), np.uint8)
    pixels[:, :16] = 255  # the left half, which a clockwise rotation by 90 degrees moves to the top
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(pixels).save(path := tmp_path / f"a.{suffix}", exif=exif)
    image = read_image(path, 1)
    assert image.shape == inspect_image(path).shape == (1, 32, 16)
    assert (image[0, 4, 8], image[0, 28, 8]) == (255, 0)


def test_wide_image_is_cropped_at_its_aspect_ratio():
    pixels = np.zeros((20, 100), np.uint8)
    pixels[:, 30:70] = 200
    assert np.array_equal(decode_image(pixels, 1, (10, 10), WhiteLevels()), np.full((1, 10, 10), 200))


def test_image_files_are_sorted_and_read_errors_name_the_path(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.JPG", "a.png", "._a.png", "notes.txt", "sub/c.webp"):
        (tmp_path / name).touch()
    assert [path.name for path in list_image_files(tmp_path)] == ["a.png", "b.JPG", "c.webp"]
    with pytest.raises(InputError, match=r"a\.png: it is corrupt"):
        read_image(tmp_path / "a.png", 3)
    with pytest.raises(InputError, match="missing: No such file"):
        list_image_files(tmp_path / "missing")
