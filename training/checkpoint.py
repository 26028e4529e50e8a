"""Checkpoints: a SHA-256 digest, followed by a `torch.save` archive. Loading one executes no code."""

import hashlib
import io
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch

from funnel.core.files import write_atomically

INTERVAL_SECONDS = 15.0
DIGEST_BYTES = 32


def serialize_state(state: dict[str, Any]) -> bytes:
    torch.save(state, buffer := io.BytesIO())
    return hashlib.sha256(buffer.getbuffer()).digest() + buffer.getbuffer()


def deserialize_state(content: bytes) -> dict[str, Any] | None:
    """Return the state in `content`, or None if it is corrupt."""
    digest, archive = content[:DIGEST_BYTES], content[DIGEST_BYTES:]
    if hashlib.sha256(archive).digest() != digest:
        return None
    state: dict[str, Any] = torch.load(io.BytesIO(archive), map_location="cpu", weights_only=True)
    return state


class Checkpointer:
    """Saves one task's state at intervals. `read` raises `FileNotFoundError` if there is no checkpoint."""

    def __init__(self, read: Callable[[], bytes], write: Callable[[bytes], None]):
        self._read, self._write = read, write
        self._due_at = time.monotonic() + INTERVAL_SECONDS

    @classmethod
    def from_path(cls, path: Path) -> Self:
        return cls(path.read_bytes, partial(write_atomically, path))

    def load(self) -> dict[str, Any] | None:
        """Return the saved state, or None if the checkpoint is missing or corrupt."""
        try:
            return deserialize_state(self._read())
        except FileNotFoundError:
            return None

    def save(self, state: dict[str, Any]) -> None:
        self._write(serialize_state(state))

    def save_if_due(self, get_state: Callable[[], dict[str, Any]]) -> None:
        if time.monotonic() >= self._due_at:
            self.save(get_state())
            self._due_at = time.monotonic() + INTERVAL_SECONDS
