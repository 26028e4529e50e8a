"""Limits PyTorch's threads to the cores that other processes leave idle.

oneDNN's kernels spin at their barriers, whatever OpenMP's wait policy is. If two threads share a core, a step therefore
takes about ten times as long as with one thread.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from funnel.training.task import ProgressCallback

INTERVAL_SECONDS = 1.0
MIN_CORE_FRACTION = 0.75  # of a core, for it to count as available


class ThreadLimiter:
    """It starts with one thread, and uses up to `max_count`."""

    def __init__(self, max_count: int):
        self._max_count, self._sample = max_count, self._take_sample()
        torch.set_num_threads(1)

    def update(self) -> None:
        start, initial_seconds = self._sample
        if time.monotonic() - start >= INTERVAL_SECONDS:
            now, available_seconds = self._take_sample()
            core_count = int((available_seconds - initial_seconds) / (now - start) + 1 - MIN_CORE_FRACTION)
            torch.set_num_threads(max(1, min(self._max_count, core_count)))
            self._sample = now, available_seconds

    @staticmethod
    def _take_sample() -> tuple[float, float]:
        """Return the time, and the CPU seconds so far that were idle or this process's."""
        return time.monotonic(), psutil.cpu_times().idle + time.process_time()


@contextmanager
def limit_threads(on_progress: ProgressCallback) -> Iterator[ProgressCallback]:
    """Yield `on_progress`, extended to adjust the number of threads. Restore that number after the block."""
    limiter = ThreadLimiter(initial_count := torch.get_num_threads())

    def update(progress: float) -> None:
        limiter.update()
        on_progress(progress)

    try:
        yield update
    finally:
        torch.set_num_threads(initial_count)
