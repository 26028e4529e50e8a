import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from funnel.core.errors import InputError
from funnel.data.loader import load_dataset
from funnel.data.settings import DataSettings

IMAGES = np.random.default_rng(0).integers(256, size=(600, 3, 5, 5), dtype=np.uint8)
LABELS = np.arange(600) % 2


def load_arrays(path, settings=None, **arrays):
    np.savez(path, **arrays)
    return load_dataset(DataSettings(source=str(path), **settings or {}))


def list_distinct_images(split):
    return {image.tobytes() for image in split.images}


@pytest.mark.parametrize("settings", [{}, {"limit": 900}, {"group": "person"}])
def test_identical_images_are_in_one_split_and_one_group(tmp_path, settings):
    rows = np.tile(np.arange(300), 6)
    dataset = load_arrays(tmp_path / "a.npz", settings, x=IMAGES[rows], y=LABELS[rows], person=rows // 3)
    distinct = [list_distinct_images(split) for split in dataset.splits.values()]
    assert sum(map(len, distinct)) == len(set.union(*distinct))
    assert sum(map(len, dataset.splits.values())) == pytest.approx(settings.get("limit", 1800), abs=4)
    assert len(set(dataset.test.groups)) * (3 if "group" in settings else 1) == len(distinct[-1])
    label_by_image = {image.tobytes(): label for image, label in zip(IMAGES, LABELS, strict=True)}
    assert [label_by_image[image.tobytes()] for image in dataset.train.images] == dataset.train.labels[:, 0].tolist()


def test_copy_of_a_test_image_leaves_the_training_split(tmp_path):
    dataset = load_arrays(tmp_path / "a.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES[:100], y_test=LABELS[:100])
    assert sum(map(len, dataset.splits.values())) == 600
    assert len(dataset.test) == dataset.report.removed_copy_count == 100
    assert not list_distinct_images(dataset.test) & list_distinct_images(dataset.train)


def test_one_copy_changes_no_split(tmp_path):
    original = load_arrays(tmp_path / "a.npz", x=IMAGES, y=LABELS)
    images = IMAGES.copy()
    images[original.test.groups[0]] = images[original.train.groups[0]]
    assert load_arrays(tmp_path / "b.npz", x=images, y=LABELS).test.groups.tolist() == original.test.groups.tolist()


def test_class_with_too_few_distinct_images_is_rejected(tmp_path):
    with pytest.raises(InputError, match="copies of an image count as one group"):
        load_arrays(tmp_path / "a.npz", x=IMAGES[LABELS], y=LABELS)


def test_rescaled_and_subsampled_copies_of_photographs_share_a_split(source_directory):
    rng, photographs = np.random.default_rng(0), load_sample_images().images
    for index in range(60):
        top, left = 71 * (index // 2 % 6), 120 * (index // 12)
        crop = Image.fromarray(photographs[index % 2][top : top + 70, left : left + 120]).resize((128, 120))
        texture = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8)).resize(crop.size)
        image = Image.blend(crop, texture, 0.3)  # the sky alone has too little contrast
        (directory := source_directory / f"person {index % 2}").mkdir(exist_ok=True)
        image.save(directory / f"{index}.png")
        image.resize((32, 30)).save(directory / f"{index}_2.jpg")
        Image.fromarray(np.asarray(image)[::2, ::2]).save(directory / f"{index}_3.png")
    dataset = load_dataset(DataSettings(source=str(source_directory)))
    assert dataset.report.copy_count == 120
    assert [np.unique(split.groups, return_counts=True)[1].max() for split in dataset.splits.values()] == [3] * 4
    assert sum(len(set(split.groups)) for split in dataset.splits.values()) == 60
