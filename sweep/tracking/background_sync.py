"""Synchronises MLflow from a thread while a sweep runs, so that tracking can neither delay nor fail a trial."""

import threading
import time
from collections.abc import Callable
from typing import Self

from funnel.sweep.state.driver_status import DriverStatus
from funnel.sweep.state.repository import SweepState
from funnel.sweep.tracking.store import TrackingStore

MIN_INTERVAL_SECONDS = 20.0
IDLE_TIME_FACTOR = 15  # the thread sleeps this many times its CPU time, to leave the cores to the trials


class BackgroundSync:
    """A context manager that synchronises at intervals, and once more at its end."""

    def __init__(self, state: SweepState, get_driver_status: Callable[[], DriverStatus]):
        self.state, self._get_driver_status = state, get_driver_status
        self.errors: list[str] = []  # of the latest attempt
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        # For a sweep in S3, `ui` builds the store on the machine where it runs.
        self._is_enabled = bool(state.storage.local_path or TrackingStore.from_state(state).external_uri)

    def __enter__(self) -> Self:
        if self._is_enabled:
            self._thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stopped.set()
        if self._is_enabled:
            self._thread.join()
            self._synchronize()

    def _run_loop(self) -> None:
        interval = MIN_INTERVAL_SECONDS
        while not self._stopped.wait(interval):
            started_at = time.thread_time()
            self._synchronize()
            interval = max(MIN_INTERVAL_SECONDS, IDLE_TIME_FACTOR * (time.thread_time() - started_at))

    def _synchronize(self) -> None:
        try:
            from funnel.sweep.tracking.sync import synchronize_sweep  # MLflow is slow to import

            synchronize_sweep(self.state.copy(), self._get_driver_status(), self.state.spec.custom_classes)
        except Exception as error:  # noqa: BLE001 - each kind of store raises its own errors
            self.errors = [f"MLflow is not up to date; the same command retries. {type(error).__name__}: {error}"]
        else:
            self.errors = []
