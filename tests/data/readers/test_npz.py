import numpy as np
import pytest
from data_fixtures import (
    IMAGE_COUNT,
    PET_LABELS,
    SPLIT_NAMES,
    assert_source_splits_preserved,
    file_test_settings,
    get_labels,
    get_source_split,
    load_source,
)
from hypothesis import given
from hypothesis import strategies as st

from funnel.core.errors import InputError

PIXELS = np.arange(IMAGE_COUNT, dtype=np.uint8).reshape(-1, 1, 1, 1) + np.zeros((6, 5, 3), np.uint8)
LABELS = np.arange(IMAGE_COUNT) % 2


@file_test_settings
@given(
    axes=st.sampled_from([(0, 1, 2, 3), (0, 3, 1, 2)]),
    pixel_format=st.sampled_from([("u1", 1), ("i8", 1), ("f4", 1), ("f8", 1 / 255), (">u2", 257)]),
    order=st.sampled_from("CF"),
    save=st.sampled_from([np.savez, np.savez_compressed]),
    label=st.sampled_from([LABELS, LABELS[:, None], LABELS.astype(float), np.eye(2)[LABELS]]),
)
def test_dtype_and_axis_order_do_not_change_the_dataset(source_directory, axes, pixel_format, order, save, label):
    dtype, scale = pixel_format
    pixels = np.random.default_rng(0).integers(256, size=PIXELS.shape)
    np.savez(source_directory / "reference.npz", images=pixels.astype(np.uint8), labels=LABELS)
    save(source_directory / "other.npz", x=(pixels * scale).transpose(axes).astype(dtype, order=order), y=label)
    dataset = load_source(source_directory / "other.npz")
    assert dataset.fingerprint == load_source(source_directory / "reference.npz").fingerprint
    assert np.array_equal(dataset.train.images, pixels[dataset.train.groups].transpose(0, 3, 1, 2))


def test_grayscale_multi_label_medmnist_archive_is_read(source_directory):
    arrays = {}
    for name in SPLIT_NAMES:
        rows = [i for i in PET_LABELS if get_source_split(i) == name]
        arrays[f"{name}_images"] = PIXELS[rows, ..., 0]
        arrays[f"{name}_labels"] = np.column_stack([np.ones_like(LABELS), LABELS])[rows]
    np.savez(source_directory / "m.npz", **arrays)
    dataset = load_source(source_directory / "m.npz", secret="label_1")
    assert dataset.image_shape == (1, 6, 5)
    assert get_labels(dataset) == {i: str(i % 2) for i in PET_LABELS}
    assert_source_splits_preserved(dataset)
    with pytest.raises(InputError, match=r"no column 'label'. Did you mean 'label_"):
        load_source(source_directory / "m.npz")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": PIXELS}, "contains a. Images and labels must come in pairs"),
        ({"x": PIXELS, "y": LABELS[1:]}, r"y has the shape \(23,\), but there are 24 images"),
        ({"x": PIXELS, "y": LABELS.astype(object)}, "y is pickled"),
        ({"x": PIXELS.reshape(IMAGE_COUNT, -1), "y": LABELS}, "Images must be numbers, shaped"),
        ({"x": np.where(PIXELS == 5, np.nan, 0), "y": LABELS}, r"x\[5\]: its pixels range from nan"),
        ({"x": PIXELS / 12 - 1, "y": LABELS}, "range from -1 to .*black must be 0"),
        ({"x": PIXELS, "y": np.where(LABELS, np.nan, 0)}, r"x\[1\]: the column 'label' is empty"),
    ],
)
def test_invalid_arrays_are_rejected(source_directory, arrays, message):
    np.savez(source_directory / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load_source(source_directory / "a.npz")
