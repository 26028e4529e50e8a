import numpy as np
import pytest
from data_fixtures import load_source
from PIL import Image, TiffImagePlugin

from funnel.core.errors import InputError

PIXELS = np.random.default_rng(0).integers(256, size=(24, 6, 5), dtype=np.uint8)
LABELS = np.arange(24) % 2


def load_array(directory, pixels, **fields):
    np.savez(directory / "a.npz", x_train=pixels[:16], y_train=LABELS[:16], x_test=pixels[16:], y_test=LABELS[16:])
    return load_source(directory / "a.npz", **fields)


def load_files(directory, pixels, suffix, fields=None, **options):
    for index, image in enumerate(pixels):
        (path := directory / suffix / str(index % 2) / f"{index:02}.{suffix}").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path, **options)
    return load_source(directory / suffix, **fields or {})


def rescale(white_level):
    return (PIXELS / 255 * white_level).round().astype(np.uint16)


@pytest.mark.parametrize("white_level", [255, 1023, 4095, 16383, 65535])
def test_bit_depth_does_not_change_the_dataset(source_directory, white_level):
    dataset = load_array(source_directory, rescale(white_level))
    assert dataset.report.white_level == white_level
    assert dataset.fingerprint == load_array(source_directory, PIXELS).fingerprint
    expected = load_files(source_directory, PIXELS, "bmp").fingerprint
    assert load_files(source_directory, rescale(white_level), "png").fingerprint == expected


def test_dim_split_and_overshooting_float_share_the_white_level_of_the_dataset(source_directory):
    pixels = PIXELS.copy()
    pixels[16:] //= 5
    pixels[0, 0, :2] = 255, 0
    floats = pixels / 255
    floats[0, 0, :2] = 1.02, -0.01
    expected = load_array(source_directory, pixels).fingerprint
    for other in (floats, (pixels / 255 * 4095).round().astype(np.int16)):
        assert load_array(source_directory, other).fingerprint == expected


def test_split_on_another_scale_is_rejected(source_directory):
    with pytest.raises(InputError, match="images of 'test' are nearly black"):
        load_array(source_directory, np.concatenate([PIXELS[:16], PIXELS[16:] / 255]))


def test_tiff_whose_zero_is_white_is_inverted(source_directory):
    tags = {TiffImagePlugin.PHOTOMETRIC_INTERPRETATION: 0}
    dataset = load_files(source_directory, 4095 - rescale(4095), "tif", tiffinfo=tags)
    assert dataset.fingerprint == load_files(source_directory, PIXELS, "png").fingerprint


def test_nearly_black_data_is_rejected_until_the_spec_has_its_white_level(source_directory):
    with_hot_pixel = rescale(4095)
    with_hot_pixel[0, 0, 0] = 65535
    for pixels, white_level in [(with_hot_pixel, 4095), (PIXELS // 16, 15)]:
        with pytest.raises(InputError, match=r"nearly black.*data\.white_level"):
            load_array(source_directory, pixels)
        assert load_array(source_directory, pixels, white_level=white_level).train.images.mean() > 100
    with pytest.raises(InputError, match="have 8 bits"):
        load_array(source_directory, PIXELS, white_level=4095)


def test_few_color_files_among_grayscale_ones_need_the_channel_count(source_directory):
    pixels = [np.dstack([PIXELS[0]] * 3), *PIXELS[1:]]
    with pytest.raises(InputError, match=r"1 of 24 .*00\.png.*data\.channels"):
        load_files(source_directory, pixels, "png")
    expected = load_files(source_directory, PIXELS, "bmp").fingerprint
    assert load_files(source_directory, pixels, "png", {"channels": 1}).fingerprint == expected
