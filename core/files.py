"""Reads users' text files, lists files, and writes files atomically."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from charset_normalizer import from_bytes

from funnel.core.errors import InputError

PARTIAL_SUFFIX = ".partial"
MAX_TEXT_BYTES = 1_000_000_000
# Labels are too short for detection among all encodings, which takes UTF-8's "Bébé" for Japanese.
ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]


def is_group_directory(directory: Path) -> bool:
    """Return whether `directory` is set up for a group: with the set-group-ID bit, or with a default ACL."""
    with suppress(OSError, AttributeError):  # the file system or the platform has no extended attributes
        return bool(os.getxattr(directory, "system.posix_acl_default"))
    return bool(directory.stat().st_mode & stat.S_ISGID)


def make_private_directory(directory: Path) -> Path:
    """Create `directory` if necessary, and restrict it to its owner unless it is set up for a group. Return it."""
    directory.mkdir(parents=True, exist_ok=True)
    if not is_group_directory(directory) and directory.stat().st_uid == os.getuid():
        directory.chmod(0o700)
    return directory


@contextmanager
def open_atomically(path: Path, is_private: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block succeeds. Readers never see partial content.

    With `is_private`, only the owner can read it, unless its directory is set up for a group.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f"{path.name}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        partial_path.touch(0o600 if is_private and not is_group_directory(path.parent) else 0o666)
        with partial_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, is_private: bool = False) -> None:
    with open_atomically(path, is_private) as file:
        file.write(content)


@contextmanager
def wrap_read_errors(location: object) -> Iterator[None]:
    """Raise any exception of the block as an `InputError` that names `location`.

    Parsers raise many types of exception on corrupt input.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise InputError(f"Cannot read {location}: {reason}") from error


def read_text(path: Path) -> str:
    """Return the content of a text file in any of `ENCODINGS`."""
    with wrap_read_errors(path):
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise ValueError(f"the limit for a text file is {MAX_TEXT_BYTES // 10**9} GB")
        if (text := from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=1).best()) is None:
            raise ValueError("it is not text in a known encoding. Save it as UTF-8.")
        return str(text)


def list_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, and otherwise the files below it, in sorted order."""
    return [file for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
