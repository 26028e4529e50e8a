import numpy as np
import pytest
from data_fixtures import (
    PET_LABELS,
    assert_source_splits_preserved,
    encode_png,
    get_labels,
    get_source_split,
    load_source,
    write_class_directories,
    write_file,
    write_images,
)

from funnel.core.errors import InputError
from funnel.data.dataset import Secret


def test_nested_images_are_read_and_other_files_and_symlink_cycles_are_skipped(source_directory):
    write_images(source_directory, lambda i: f"{PET_LABELS[i]}/{'deep/' * (i % 3)}{i}.PNG")
    for ignored_name in (".DS_Store", "cat/._0.png", "cat/Thumbs.db", "__MACOSX/cat/0.png", "notes.csv"):
        write_file(source_directory / ignored_name, "a,b\n1,2\n")
    (source_directory / "cat" / "loop").symlink_to(source_directory)
    dataset = load_source(source_directory)
    assert get_labels(dataset) == PET_LABELS
    assert dataset.image_shape == (3, 6, 5)
    assert isinstance(dataset.train.images, np.memmap)


def test_class_directories_below_split_directories_are_read(source_directory):
    write_images(source_directory, lambda i: f"{get_source_split(i).title()}/{PET_LABELS[i]}/{i}.png")
    assert get_labels(load_source(source_directory)) == PET_LABELS
    assert_source_splits_preserved(load_source(source_directory))
    assert set(get_labels(load_source(source_directory / "Train", white_level=255))) == set(range(14))
    write_file(source_directory / "extra" / "cat" / "0.png", encode_png(0))
    with pytest.raises(InputError, match="extra is next to directories of splits"):
        load_source(source_directory)


def test_class_named_train_is_not_a_split(source_directory):
    write_images(source_directory, lambda i: f"{('car', 'train')[i % 2]}/{i}.png")
    assert load_source(source_directory).secrets == (Secret("label", ("car", "train")),)


def test_invalid_directory_is_rejected(source_directory):
    with pytest.raises(InputError, match=r"does not exist.*Did you mean 'cifar10'"):
        load_source("cifar-10")
    with pytest.raises(InputError, match="contains no images"):
        load_source(source_directory)
    write_class_directories(source_directory)
    for content in (b"", encode_png(3)[:45]):
        write_file(source_directory / "dog/3.png", content)
        with pytest.raises(InputError, match=r"Cannot read .*dog/3\.png"):
            load_source(source_directory)
    assert not list((source_directory.parent / "cache/data").iterdir())
    write_file(source_directory / "unlabelled.png", encode_png(0))
    with pytest.raises(InputError, match=r"unlabelled\.png has no label"):
        load_source(source_directory)
