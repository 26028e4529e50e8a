"""Storage in an S3 bucket. The credentials, the region and the endpoint come from AWS's standard settings."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from funnel.core.errors import InputError
from funnel.sweep.storage.base import HEARTBEAT_SECONDS, LOCK_KEY, MAX_MISSED_HEARTBEATS, StorageAccessError

ACCESS_ERROR_CODES = ("NoSuchBucket", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken")


@cache
def _get_client() -> Any:
    return boto3.Session().client("s3", config=Config(retries={"mode": "standard"}, connect_timeout=10))


@dataclass(frozen=True)
class S3Storage:
    url: str
    local_path = None

    def __str__(self) -> str:
        return self.url

    def read(self, key: str) -> bytes:
        return bytes(self._request("get_object", Key=self._to_object_key(key))["Body"])

    def write(self, key: str, content: bytes, is_private: bool = False) -> None:
        self._request("put_object", Key=self._to_object_key(key), Body=content)

    def delete(self, key: str) -> None:
        self._request("delete_object", Key=self._to_object_key(key))

    def list_keys(self, prefix: str = "") -> Iterator[str]:
        continuation: dict[str, str] = {}
        while True:
            response = self._request("list_objects_v2", Prefix=self._to_object_key(prefix), **continuation)
            keys = (item["Key"].removeprefix(self._to_object_key("")) for item in response.get("Contents", []))
            yield from filter(None, keys)  # AWS's console marks a new directory with an empty key
            if not response["IsTruncated"]:
                return
            continuation = {"ContinuationToken": response["NextContinuationToken"]}

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold a lease. Its holder keeps rewriting it, and it expires if it stops changing. No clocks are compared."""
        holder_id, released, object_key = uuid.uuid4().hex, threading.Event(), self._to_object_key(LOCK_KEY)

        def write_lease(**precondition: str) -> None:
            self._request("put_object", Key=object_key, Body=f"{holder_id} {time.time()}".encode(), **precondition)

        def read_lease() -> Any:
            return self._request("get_object", Key=object_key)

        def renew_lease() -> None:
            while not released.wait(HEARTBEAT_SECONDS):
                with suppress(OSError, StorageAccessError):
                    if (lease := read_lease())["Body"].startswith(holder_id.encode()):
                        write_lease(IfMatch=lease["ETag"])

        try:
            try:
                write_lease(IfNoneMatch="*")
            except FileExistsError:
                etag = read_lease()["ETag"]
                time.sleep(MAX_MISSED_HEARTBEATS * HEARTBEAT_SECONDS)
                write_lease(IfMatch=etag)
        except FileExistsError, FileNotFoundError:
            raise InputError(f"another funnel command is running in {self}") from None
        (heartbeat_thread := threading.Thread(target=renew_lease, daemon=True)).start()
        try:
            yield
        finally:
            released.set()
            heartbeat_thread.join()
            with suppress(OSError):
                if read_lease()["Body"].startswith(holder_id.encode()):
                    self.delete(LOCK_KEY)

    def _to_object_key(self, key: str) -> str:
        return f"{self.url.removeprefix('s3://')}/{key}".partition("/")[2]

    def _request(self, operation: str, **arguments: Any) -> Any:
        """Call `operation` on the bucket, and raise its errors as `StorageAccessError` or `OSError`."""
        try:
            response = getattr(_get_client(), operation)(Bucket=self.url.split("/")[2], **arguments)
            return response | {"Body": response["Body"].read()} if "Body" in response else response
        except (NoCredentialsError, RuntimeError) as error:  # botocore raises the latter for expired credentials
            _get_client.cache_clear()  # a new client looks for credentials again
            raise StorageAccessError(f"{self}: {error}") from error
        except ClientError as error:
            code = error.response["Error"]["Code"]
            if code in ACCESS_ERROR_CODES:
                _get_client.cache_clear()
                raise StorageAccessError(f"{self}: {error}") from error
            error_types = {"NoSuchKey": FileNotFoundError, "PreconditionFailed": FileExistsError}
            raise error_types.get(code, OSError)(f"{self}: {error}") from error
        except BotoCoreError as error:
            raise ConnectionError(f"{self}: {error}") from error
