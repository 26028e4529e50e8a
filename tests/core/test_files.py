import pytest

from funnel.core.errors import InputError
from funnel.core.files import make_private_directory, open_atomically, read_text, wrap_read_errors, write_atomically


def test_atomic_write_creates_parent_directories_and_replaces_the_file_at_the_end(tmp_path):
    write_atomically(path := tmp_path / "a" / "b" / "file", b"old")
    with open_atomically(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("error_class", [OSError, KeyboardInterrupt])
def test_failed_atomic_write_leaves_the_old_content_and_no_partial_file(tmp_path, error_class):
    write_atomically(path := tmp_path / "file", b"old")

    def write_and_fail():
        with open_atomically(path) as file:
            file.write(b"new")
            raise error_class

    with pytest.raises(error_class):
        write_and_fail()
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_failed_rename_leaves_no_partial_file(tmp_path):
    (directory := tmp_path / "directory").mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomically(directory, b"new")
    assert list(tmp_path.iterdir()) == [directory]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ValueError("invalid header\n"), "Cannot read a.csv: invalid header"),
        (PermissionError(13, "Permission denied", "a.csv"), "Cannot read a.csv: Permission denied"),
        (EOFError(), "Cannot read a.csv: EOFError"),
        (InputError("b.csv is empty"), "b.csv is empty"),
    ],
)
def test_read_error_becomes_an_input_error_with_one_location(error, message):
    with pytest.raises(InputError) as raised, wrap_read_errors("a.csv"):
        raise error
    assert str(raised.value) == message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_read_text_detects_the_encoding(tmp_path, encoding):
    text = "file,label\n1.png,Bébé\n"
    (path := tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert read_text(path) == text


def test_read_text_rejects_a_file_over_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("funnel.core.files.MAX_TEXT_BYTES", 3)
    (path := tmp_path / "a.csv").write_text("abc")
    assert read_text(path) == "abc"
    path.write_text("abcd")
    with pytest.raises(InputError, match=r"a\.csv: the limit for a text file"):
        read_text(path)


@pytest.mark.parametrize(("directory_mode", "is_shared"), [(0o755, False), (0o2775, True)])
def test_private_files_are_shared_only_in_a_directory_for_a_group(tmp_path, directory_mode, is_shared):
    tmp_path.chmod(directory_mode)
    write_atomically(tmp_path / "image.png", b"", is_private=True)
    for path in (tmp_path / "image.png", make_private_directory(tmp_path / "images")):
        assert bool(path.stat().st_mode & 0o040) is is_shared
