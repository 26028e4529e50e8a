"""Writes the driver's status from a thread, so that it shows as alive even while its main thread is busy."""

import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import Self

from funnel.sweep.state import paths
from funnel.sweep.state.driver_status import DriverStatus
from funnel.sweep.state.serialization import encode_json
from funnel.sweep.storage.base import HEARTBEAT_SECONDS, Storage, StorageAccessError


class Heartbeat:
    """A context manager that writes `status` at intervals, and at its end whether the driver stopped or failed."""

    def __init__(self, storage: Storage):
        self.status = DriverStatus(state="running")
        self.errors: list[str] = []
        self._storage, self._stopped = storage, threading.Event()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, exception_type: object, exception: BaseException | None, traceback: object) -> None:
        self._stopped.set()
        self._thread.join()
        errors = [*self.errors, *([str(exception)] if isinstance(exception, Exception) else [])]
        self.status = DriverStatus(state="failed" if errors else "stopped", problems=errors)
        self._write_status()

    def _run_loop(self) -> None:
        self._write_status()
        while not self._stopped.wait(HEARTBEAT_SECONDS):
            self._write_status()

    def _write_status(self) -> None:
        with suppress(OSError, StorageAccessError):  # the dispatcher reports an unavailable storage
            self._storage.write(paths.DRIVER_STATUS_KEY, encode_json(replace(self.status, updated_at=time.time())))
