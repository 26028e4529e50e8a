import shutil
from pathlib import Path

from data_fixtures import PET_LABELS, encode_png, get_labels, load_source, write_class_directories, write_file

from funnel.data.dataset import Dataset


def test_cache_is_reused_until_a_source_or_cached_file_changes(source_directory, monkeypatch):
    write_class_directories(source_directory)
    original = load_source(source_directory)
    with monkeypatch.context() as patch:
        patch.delattr("funnel.data.loader.read_source")
        assert load_source(source_directory).fingerprint == original.fingerprint
    (original.directory / "test_images.npy").unlink()
    assert get_labels(load_source(source_directory)) == PET_LABELS
    write_file(source_directory / "cat/0.png", encode_png(100))
    assert get_labels(load_source(source_directory))[100] == "cat"
    write_file(source_directory / "dog/new.png", encode_png(101))
    assert get_labels(load_source(source_directory))[101] == "dog"
    (source_directory / "dog").rename(source_directory / "wolf")
    assert get_labels(load_source(source_directory))[101] == "wolf"


def test_dataset_directory_and_fingerprint_do_not_depend_on_paths(source_directory, tmp_path):
    write_class_directories(source_directory)
    dataset = load_source(source_directory)
    assert dataset.directory == tmp_path / "cache" / "data" / dataset.fingerprint
    assert load_source(source_directory.rename(tmp_path / "moved")).fingerprint == dataset.fingerprint
    copy = Dataset.open(Path(shutil.copytree(dataset.directory, tmp_path / "copy")))
    assert (get_labels(copy), copy.fingerprint) == (PET_LABELS, dataset.fingerprint)
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in copy.directory.iterdir())
