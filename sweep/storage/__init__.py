"""Stores bytes by key, on a local disk or in S3. This package has no knowledge of sweeps."""

from pathlib import Path

from funnel.core.errors import InputError
from funnel.sweep.storage.base import Storage
from funnel.sweep.storage.local import LocalStorage


def is_url(location: str | Path) -> bool:
    return "://" in str(location)


def open_storage(location: str | Path) -> Storage:
    """Return the storage at `location`, which is a path or an `s3://` URL."""
    if not is_url(location):
        return LocalStorage(Path(location).expanduser().absolute())
    if not str(location).startswith("s3://"):
        raise InputError(f"{location}: a sweep directory must be a path or an s3:// URL")
    from funnel.sweep.storage.s3 import S3Storage  # boto3 is slow to import

    return S3Storage(str(location).rstrip("/"))
