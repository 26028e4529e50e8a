import hashlib
import pickle
from urllib.error import URLError

import numpy as np
import pytest
from data_fixtures import load_source, write_file

from funnel.core.errors import InputError
from funnel.data.dataset import compute_entropy_bits


def test_digits_are_tinted_independently_of_the_digit(source_directory):
    dataset = load_source("digits", secret=("tint", "digit"))
    assert dataset.image_shape == (3, 16, 16)
    assert [len(split) for split in dataset.splits.values()] == [1077, 180, 270, 270]
    tints, digits = dataset.train.labels.T
    assert compute_entropy_bits(tints) == pytest.approx(2, abs=0.01)
    assert compute_entropy_bits(tints) + compute_entropy_bits(digits) - compute_entropy_bits(10 * tints + digits) < 0.04
    for channel, tint in enumerate(("red", "green", "blue")):
        images = dataset.train.images[tints == dataset.secrets[0].classes.index(tint)]
        assert (images.mean(axis=(2, 3)).argmax(axis=1) == channel).all()
    assert load_source("digits").fingerprint == load_source("digits", secret="tint").fingerprint


@pytest.fixture
def cifar_batches():
    """Six batches of ten records by file name. A record is a label, followed by planar pixels."""
    records = np.random.default_rng(0).integers(256, size=(6, 10, 3073), dtype=np.uint8)
    records[..., 0] = np.arange(10)
    return dict(zip([*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"], records, strict=True))


def test_cifar10_binary_edition_equals_npz(source_directory, cifar_batches):
    for name, records in cifar_batches.items():
        test_batch_path = write_file(source_directory / "cifar-10-batches-bin" / f"{name}.bin", records.tobytes())
    records = np.concatenate(list(cifar_batches.values()))
    images, labels = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, :1]
    np.savez(
        source_directory / "c.npz", x_train=images[:50], y_train=labels[:50], x_test=images[50:], y_test=labels[50:]
    )
    binary, keras = load_source(source_directory), load_source(source_directory / "c.npz")
    assert binary.fingerprint == keras.fingerprint == load_source(test_batch_path.parent).fingerprint
    assert (keras.secrets[0].classes[3], load_source(source_directory).secrets[0].classes[3]) == ("3", "cat")
    write_file(test_batch_path, test_batch_path.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"test_batch\.bin: it is truncated"):
        load_source(source_directory)


def test_cifar10_download_unpickles_only_files_with_the_published_md5(source_directory, cifar_batches, monkeypatch):
    from torchvision.datasets import CIFAR10

    files = {
        name: pickle.dumps({"data": records[:, 1:], "labels": records[:, 0].tolist()})
        for name, records in cifar_batches.items()
    }

    def fail_download(self, directory, download):
        raise URLError("no network")

    def fake_download(self, directory, download):
        for name, content in files.items():
            write_file(directory / CIFAR10.base_folder / name, content)

    monkeypatch.setattr(CIFAR10, "__init__", fail_download)
    with pytest.raises(InputError, match=r"no network.*data\.source=PATH"):
        load_source("cifar10")
    monkeypatch.setattr(CIFAR10, "__init__", fake_download)
    with pytest.raises(InputError, match="data_batch_1: its MD5 sum is not the published one"):
        load_source("cifar10")
    monkeypatch.setattr(
        CIFAR10, "train_list", [(name, hashlib.md5(content).hexdigest()) for name, content in files.items()]
    )
    monkeypatch.setattr(CIFAR10, "test_list", [])
    test = load_source("cifar10").test
    assert np.array_equal(test.images.reshape(10, -1), cifar_batches["test_batch"][test.labels[:, 0], 1:])
