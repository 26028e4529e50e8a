import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_fixtures import PET_LABELS, encode_png, get_image_ids, get_labels, load_source

from funnel.core.errors import InputError


def write_shard(path, rows, encode_image=encode_png):
    records = [{"img": {"bytes": encode_image(i), "path": None}, "label": 1 - i % 2} for i in rows]
    metadata = {"info": {"features": {"img": {"_type": "Image"}, "label": {"names": ["dog", "cat"]}}}}
    table = pa.Table.from_pylist(records).replace_schema_metadata({"huggingface": json.dumps(metadata)})
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path, row_group_size=50)
    return path


def test_shards_are_concatenated_and_a_corrupt_row_is_located(source_directory):
    write_shard(source_directory / "data/train-00000-of-00002.parquet", range(150))
    write_shard(source_directory / "data/train-00001-of-00002.parquet", range(150, 200))
    test_shard = write_shard(source_directory / "data/test-00000-of-00001.parquet", range(200, 220))
    expected = {i: PET_LABELS[i % 2] for i in range(220)}
    assert get_labels(load_source(source_directory)) == expected
    assert get_image_ids(load_source(source_directory).test) == set(range(200, 220))
    assert set(get_labels(load_source(test_shard))) == set(range(200, 220))
    assert get_labels(load_source(source_directory, limit=60)).items() < expected.items()
    write_shard(test_shard, range(20), lambda i: b"invalid" if i == 7 else encode_png(i))
    with pytest.raises(InputError, match=r"test-00000-of-00001\.parquet, row 7: it is corrupt"):
        load_source(source_directory)
