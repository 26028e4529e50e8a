"""Storage in a local directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from funnel.core.errors import InputError
from funnel.core.files import write_atomically
from funnel.sweep.storage.base import LOCK_KEY


@dataclass(frozen=True)
class LocalStorage:
    local_path: Path

    def __str__(self) -> str:
        return str(self.local_path)

    def read(self, key: str) -> bytes:
        return (self.local_path / key).read_bytes()

    def write(self, key: str, content: bytes, is_private: bool = False) -> None:
        write_atomically(self.local_path / key, content, is_private)

    def delete(self, key: str) -> None:
        (self.local_path / key).unlink(missing_ok=True)

    def list_keys(self, prefix: str = "") -> Iterator[str]:
        for directory, _, file_names in (self.local_path / prefix).walk():
            relative_directory = directory.relative_to(self.local_path)
            yield from ((relative_directory / name).as_posix() for name in file_names)

    @contextmanager
    def lock(self) -> Iterator[None]:
        if self.local_path.is_file():
            raise InputError(f"{self} is a file, not a directory")
        self.local_path.mkdir(parents=True, exist_ok=True)
        try:
            acquired_lock = FileLock(self.local_path / LOCK_KEY).acquire(timeout=0)
        except Timeout:
            raise InputError(f"another funnel command is running in {self}") from None
        with acquired_lock:
            yield
