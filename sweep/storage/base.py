"""The interface of a sweep's storage, which is a local directory or a prefix in an S3 bucket."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from funnel.core.errors import InputError

LOCK_KEY = "driver.lock"
STORAGE_TIMEOUT_SECONDS = 300  # how long the driver and the workers wait for unavailable storage
HEARTBEAT_SECONDS = 3.0
MAX_MISSED_HEARTBEATS = 4


class StorageAccessError(InputError):
    """This machine's credentials or settings do not give it access to the storage, so a retry would not help."""


class Storage(Protocol):
    """Keys are relative paths with `/`. A failure is an `OSError` or a `StorageAccessError`. `str` is its location."""

    @property
    def local_path(self) -> Path | None:
        """The directory, if the storage is on this machine's file system."""

    def read(self, key: str) -> bytes:
        """Return the content of `key`, or raise `FileNotFoundError`."""

    def write(self, key: str, content: bytes, is_private: bool = False) -> None:
        """Replace the content of `key` atomically. `is_private` hides it from a file system's other users."""

    def delete(self, key: str) -> None:
        """Delete `key` if it exists."""

    def list_keys(self, prefix: str = "") -> Iterator[str]:
        """Yield the keys below `prefix`, which is empty or ends with `/`."""

    def lock(self) -> AbstractContextManager[None]:
        """Hold an exclusive lock, or raise `InputError` if another process does. It expires if its holder is killed."""


def read_if_exists(storage: Storage, key: str) -> bytes | None:
    try:
        return storage.read(key)
    except FileNotFoundError, NotADirectoryError:
        return None
