"""Small synthetic datasets for the tests of `funnel.data`. Every pixel of image i has the value i."""

import io

from hypothesis import HealthCheck, settings
from PIL import Image

from funnel.data.loader import load_dataset
from funnel.data.settings import DataSettings

IMAGE_COUNT = 24
PET_LABELS = {i: ("cat", "dog")[i % 2] for i in range(IMAGE_COUNT)}
CSV_HEADER = "file_name,label\n"
CSV_TABLE = CSV_HEADER + "".join(f"img/{i}.png,{pet}\n" for i, pet in PET_LABELS.items())
SPLIT_NAMES = ("train", "val", "test")

# The examples of one test share its `source_directory`, and overwrite each other's files.
file_test_settings = settings(
    derandomize=True, deadline=None, max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def encode_png(pixel_value, size=(5, 6), mode="RGB"):
    file = io.BytesIO()
    Image.new("L", size, pixel_value).convert(mode).save(file, "PNG")
    return file.getvalue()


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_images(directory, get_relative_path=lambda i: f"img/{i}.png"):
    for i in range(IMAGE_COUNT):
        write_file(directory / get_relative_path(i), encode_png(i))


def write_class_directories(directory):
    write_images(directory, lambda i: f"{PET_LABELS[i]}/{i}.png")


def load_source(source, **fields):
    return load_dataset(DataSettings(source=str(source), **fields))


def get_image_ids(*splits):
    return {int(pixel_value) for split in splits for pixel_value in split.images[:, 0, 0, 0]}


def get_labels(dataset, secret_index=0):
    """Return the class name of each image of `dataset`, by image id."""
    return {
        int(image[0, 0, 0]): dataset.secrets[secret_index].classes[class_index]
        for split in dataset.splits.values()
        for image, class_index in zip(split.images, split.labels[:, secret_index], strict=True)
    }


def get_source_split(image_id):
    return "train" if image_id < 14 else "val" if image_id < 20 else "test"


def assert_source_splits_preserved(dataset):
    """Assert that the held-out splits of `dataset` agree with `get_source_split`."""
    assert get_image_ids(dataset.test) == {20, 21, 22, 23}
    assert get_image_ids(dataset.calibration, dataset.search) >= set(range(14, 20))
