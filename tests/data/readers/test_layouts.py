"""Layouts that resemble a supported one. Each is read correctly, or is rejected with the setting that resolves it."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_fixtures import (
    PET_LABELS,
    encode_png,
    get_labels,
    load_source,
    write_class_directories,
    write_file,
    write_images,
)
from PIL import Image

from funnel.core.errors import InputError


def write_table(path, header, format_row):
    return write_file(path, "\n".join([header, *map(format_row, PET_LABELS)]))


def test_masks_beside_images_are_rejected_until_they_are_excluded(source_directory):
    write_class_directories(source_directory)
    write_images(source_directory, lambda i: f"{PET_LABELS[i]}/{i}_mask{'_1' * (i % 2)}.png")
    with pytest.raises(InputError, match=r"0_mask\.png seems to be a mask.*0\.png.*\['\*_mask\*'\]"):
        load_source(source_directory)
    assert [sum(map(len, load_source(source_directory, exclude=e).splits.values())) for e in [("*_mask*",), ()]] == [
        24,
        48,
    ]


@pytest.mark.parametrize(
    ("photograph_path", "mask_path", "pattern"),
    [
        ("{pet}/scans/{i}.png", "{pet}/masks/{i}.png", "masks/*"),
        ("{pet}/{i}.png", "{pet}/{i}-roi.png", "*-roi*"),
        ("{pet}/{i}.bmp", "{pet}/{i}.png", "*.png"),
    ],
)
def test_masks_are_recognized_by_their_few_levels(source_directory, photograph_path, mask_path, pattern):
    write_images(source_directory, lambda i: mask_path.format(pet=PET_LABELS[i], i=i))
    for i, pixels in enumerate(np.random.default_rng(0).integers(256, size=(24, 9, 9), dtype=np.uint8)):
        (path := source_directory / photograph_path.format(pet=PET_LABELS[i], i=i)).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(path)
    with pytest.raises(InputError) as error:
        load_source(source_directory)
    assert f"['{pattern}']" in str(error.value)
    assert load_source(source_directory, exclude=(pattern,)).image_shape == (1, 9, 9)


@pytest.mark.parametrize(
    "names", [("with_mask", "without_mask"), ("real_images", "fake_images"), ("10000", "20000"), ("masks", "no_masks")]
)
def test_classes_that_resemble_containers_are_read(source_directory, names):
    write_images(source_directory, lambda i: f"{names[i % 2]}/{i // 2}.png")
    assert set(load_source(source_directory).secrets[0].classes) == set(names)


@pytest.mark.parametrize(
    "names",
    [("part1", "part2"), ("00000", "01000"), ("cat", "images"), ("ham_part_1", "ham_part_2"), ("train", "unlabeled")],
)
def test_shards_are_not_classes_unless_the_secret_is_the_directory(source_directory, names):
    write_images(source_directory, lambda i: f"{names[i % 2]}/{i}.png")
    with pytest.raises(InputError, match=f"{names[1]} are not those of classes.*data.secret to directory"):
        load_source(source_directory)
    assert load_source(source_directory, secret="directory").secrets[0].classes == names


@pytest.mark.parametrize(
    ("name", "message"), [("horse/1.heic", "HEIF"), ("horse/1.xyz", "1.xyz"), ("cat/a.dcm", "DICOM")]
)
def test_class_with_unreadable_files_does_not_vanish(source_directory, name, message):
    write_class_directories(source_directory)
    write_file(source_directory / "docs/notes.md", "")
    write_file(source_directory / name, "")
    with pytest.raises(InputError, match=f"{message}.*load_dataset"):
        load_source(source_directory)
    assert get_labels(load_source(source_directory, exclude=(name,))) == PET_LABELS


@pytest.mark.parametrize("table_path", ["entries.csv", "meta/entries.csv"])
def test_table_with_any_header_takes_precedence_over_shards(source_directory, table_path):
    write_images(source_directory, lambda i: f"images_00{i // 12}/images/scan{i}.png")
    write_table(source_directory / table_path, "Age,Image Index,Pet", lambda i: f"{i},scan{i}.png,{PET_LABELS[i]}")
    with pytest.raises(InputError, match=r"no column 'label'.*Pet"):
        load_source(source_directory)
    assert get_labels(load_source(source_directory, secret="pet")) == PET_LABELS


@pytest.mark.parametrize(
    ("table_path", "prefix"),
    [("t.csv", "source/img/"), ("t.csv", "C:\\Users\\x\\img\\"), ("t.csv", "/gone/img/"), ("labels/t.csv", "img/")],
)
def test_paths_that_start_at_another_level_are_found(source_directory, table_path, prefix):
    write_images(source_directory)
    table = write_table(source_directory / table_path, "path,label", lambda i: f"{prefix}{i}.png,{PET_LABELS[i]}")
    assert get_labels(load_source(table)) == PET_LABELS


def test_rows_with_blank_labels_can_be_dropped(source_directory):
    write_images(source_directory)
    table = write_table(source_directory / "t.csv", "file,label", lambda i: f"{i}.png,{PET_LABELS[i] * (i > 2)}")
    with pytest.raises(InputError, match=r"data\.drop_unlabeled"):
        load_source(table)
    dataset = load_source(table, drop_unlabeled=True)
    assert (get_labels(dataset), dataset.report.unlabeled_count) == ({i: PET_LABELS[i] for i in range(3, 24)}, 3)


@pytest.mark.parametrize("name", ["image", "scan"])
def test_parquet_images_are_not_confused_with_another_binary_column(source_directory, name):
    records = [{"mask": encode_png(255 - i), name: encode_png(i), "label": pet} for i, pet in PET_LABELS.items()]
    pq.write_table(pa.Table.from_pylist(records), path := source_directory / "a.parquet")
    if name == "scan":
        with pytest.raises(InputError, match=r"mask or scan.*data\.image_column"):
            load_source(path)
    assert get_labels(load_source(path, image_column=None if name == "image" else name)) == PET_LABELS


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("MNIST/raw/train-images-idx3-ubyte", 'name: MNIST, root: ".*source"'),
        ("cifar-100-python/train", "name: CIFAR100"),
        ("train_32x32.mat", "name: SVHN"),
        ("train-images-idx3-ubyte.gz", "IDX.*loader.py:load_dataset"),
        ("data.h5", "HDF5.*loader.py:load_dataset"),
    ],
)
def test_error_for_another_format_says_how_to_load_it(source_directory, name, message):
    for source in (write_file(source_directory / name, ""), source_directory):
        with pytest.raises(InputError, match=message):
            load_source(source)


def test_images_below_a_table_take_precedence_over_files_beside_its_directory(source_directory):
    write_images(source_directory / "set")
    for i in PET_LABELS:
        write_file(source_directory / f"{i}.png", encode_png(255 - i))
    table = write_table(source_directory / "set/t.csv", "mask_file,id,label", lambda i: f"{i}.png,{i},{PET_LABELS[i]}")
    assert get_labels(load_source(table)) == PET_LABELS


def test_partial_table_does_not_replace_class_directories_in_silence(source_directory):
    write_class_directories(source_directory)
    write_file(source_directory / "meta/predictions.csv", "name,label\n0.png,a\n1.png,b\n")
    with pytest.raises(InputError, match=r"labels 2 of the 24 images.*data\.exclude"):
        load_source(source_directory)
    assert get_labels(load_source(source_directory, exclude=("predictions.csv",))) == PET_LABELS
