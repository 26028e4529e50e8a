import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_fixtures import (
    CSV_TABLE,
    PET_LABELS,
    SPLIT_NAMES,
    assert_source_splits_preserved,
    encode_png,
    get_image_ids,
    get_labels,
    get_source_split,
    load_source,
    write_file,
    write_images,
)

from funnel.core.errors import InputError


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_hugging_face_metadata_file_of_each_split_is_read(source_directory, suffix):
    write_images(source_directory, lambda i: f"{get_source_split(i)}/{i}.png")
    for name in SPLIT_NAMES:
        rows = [
            {"file_name": f"{i}.png", "pet": PET_LABELS[i], "boxes": [1]}
            for i in PET_LABELS
            if get_source_split(i) == name
        ]
        path = source_directory / name / f"metadata.{suffix}"
        if suffix == "jsonl":
            write_file(path, "\n".join(map(json.dumps, rows)))
        else:
            pq.write_table(pa.Table.from_pylist(rows), path)
    assert get_labels(load_source(source_directory, secret="pet")) == PET_LABELS
    assert_source_splits_preserved(load_source(source_directory, secret="pet"))


def test_fairface_table_of_each_split_is_read(source_directory):
    write_images(source_directory, lambda i: f"{get_source_split(i)}/{i}.png")
    for name in SPLIT_NAMES:
        rows = "".join(f"{name}/{i}.png,{PET_LABELS[i]},True\n" for i in PET_LABELS if get_source_split(i) == name)
        write_file(source_directory / f"fairface_label_{name}.csv", "file,race,service_test\n" + rows)
    assert get_labels(load_source(source_directory, secret="race")) == PET_LABELS
    assert_source_splits_preserved(load_source(source_directory, secret="race"))
    write_file(source_directory / "sample_submission.csv", CSV_TABLE)
    with pytest.raises(InputError, match=r"several tables .* Give the path of one"):
        load_source(source_directory)


def test_split_column_and_group_column_constrain_the_splits(source_directory):
    write_images(source_directory)
    rows = "".join(f"{i}.png,{PET_LABELS[i]},{get_source_split(i)},p{i // 2},w{i % 3}\n" for i in PET_LABELS)
    table = write_file(source_directory / "t.csv", "file,label,Split,patient,ward\n" + rows)
    dataset = load_source(table, group="patient")
    assert_source_splits_preserved(dataset)
    for split in dataset.splits.values():
        image_ids = get_image_ids(split)
        assert {i ^ 1 for i in image_ids} == image_ids
    with pytest.raises(InputError, match=r"ward 'w2' is in both .* train and validation .*line 16"):
        load_source(table, group="ward")


def test_ambiguous_file_name_is_rejected(source_directory):
    write_images(source_directory)
    write_file(source_directory / "masks/3.png", encode_png(0))
    with pytest.raises(InputError, match=r"line 5: '3\.png' could be"):
        load_source(write_file(source_directory / "t.csv", CSV_TABLE.replace("img/", "")))
