"""Temporary changes to this process's environment variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def override_environment(variables: dict[str, str]) -> Iterator[None]:
    """Set `variables` for the block, and then undo every change to the environment."""
    original = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)
