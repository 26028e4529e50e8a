import random
import struct
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from data_fixtures import PET_LABELS, get_image_ids, get_labels, load_source, write_file
from PIL import Image
from torch.utils.data import TensorDataset

from funnel.core.errors import InputError
from funnel.data.loader import load_dataset
from funnel.sweep.spec.loader import load_spec

PIXELS = np.arange(24, dtype=np.uint8).reshape(-1, 1, 1) + np.zeros((6, 5), np.uint8)


class RecordDataset(list):
    """It has the attributes of a Hugging Face dataset that Funnel reads."""

    def __init__(self, rows):
        images = {i: Image.fromarray(PIXELS[i]) for i in rows}
        super().__init__({"mask": 0 * PIXELS[i], "image": images[i], "label": 1 - i % 2} for i in rows)
        self.features = {"label": SimpleNamespace(names=["dog", "cat"])}


class ShuffledDataset(list):
    rng = random.Random(0)

    def __getitem__(self, index):
        index = self.rng.randrange(24)
        return PIXELS[index], index % 2


def load_tensors():
    return TensorDataset(torch.tensor(PIXELS)[:, None] / 255, torch.arange(24) % 2)


def load_records():
    return {"train": RecordDataset(range(20)), "test": RecordDataset(range(20, 24))}


def load_shuffled():
    return ShuffledDataset(range(24))


def load_generator():
    return iter(load_tensors())


def test_function_may_return_tensors_or_records_by_split(source_directory):
    assert get_labels(load_source(f"{__file__}:load_tensors")) == {i: str(i % 2) for i in PET_LABELS}
    dataset = load_source(f"{__file__}:load_records")
    assert (get_labels(dataset), get_image_ids(dataset.test)) == (PET_LABELS, {20, 21, 22, 23})


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("load_shuffled", "other labels"),
        ("load_generator", "no length"),
        ("load_tensor", "Did you mean 'load_tensors'"),
    ],
)
def test_invalid_function_is_rejected(source_directory, name, message):
    with pytest.raises(InputError, match=message):
        load_source(f"{__file__}:{name}")


def test_torchvision_dataset_is_read_from_a_root_relative_to_the_spec(source_directory):
    for prefix, rows in {"train": np.arange(20), "t10k": np.arange(20, 24)}.items():
        stem, labels = source_directory / "data/FashionMNIST/raw" / prefix, (rows % 2).astype(np.uint8)
        images = struct.pack(">4I", 0x803, len(rows), 6, 5) + PIXELS[rows].tobytes()
        write_file(stem.with_name(f"{prefix}-images-idx3-ubyte"), images)
        write_file(
            stem.with_name(f"{prefix}-labels-idx1-ubyte"), struct.pack(">2I", 0x801, len(rows)) + labels.tobytes()
        )
    spec = write_file(
        source_directory / "spec.yaml", "data: {source: {kind: torchvision, name: FashionMNIST, root: data}}"
    )
    dataset = load_dataset(load_spec(spec).data)
    assert get_labels(dataset) == {i: ("T-shirt/top", "Trouser")[i % 2] for i in PET_LABELS}
    assert get_image_ids(dataset.test) == {20, 21, 22, 23}
