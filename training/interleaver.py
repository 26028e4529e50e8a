"""Advances many computations in turn from one thread. On a GPU, each has its own stream, so their kernels overlap."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

MAX_QUEUED_STEPS = 3  # of one computation, on the device; with more, a slow one would delay the others
MAX_HARDWARE_QUEUES = 32  # CUDA's limit


def reserve_hardware_queues() -> None:
    """Give each stream its own queue on the GPU; by default, all share eight. Call this before CUDA is initialised."""
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", str(MAX_HARDWARE_QUEUES))


@dataclass
class _Slot:
    steps: Iterator[float]
    stream: torch.cuda.Stream | None
    queued_steps: deque[torch.cuda.Event] = field(default_factory=deque)


class Interleaver[K]:
    """Holds up to `capacity` computations by key. Each is an iterator that yields its progress after every step."""

    def __init__(self, device: torch.device, capacity: int):
        self.progress: dict[K, float] = {}  # of the unfinished computations
        self._slots: dict[K, _Slot] = {}
        self._free_streams = [torch.cuda.Stream(device) if device.type == "cuda" else None for _ in range(capacity)]

    def add(self, key: K, steps: Iterator[float]) -> None:
        self._slots[key], self.progress[key] = _Slot(steps, self._free_streams.pop()), 0.0

    def advance(self) -> dict[K, Exception | None]:
        """Take one step of each computation whose queue has room. Return those that ended, with any exception."""
        ended: dict[K, Exception | None] = {}
        for key, slot in list(self._slots.items()):
            try:
                self._advance_slot(key, slot)
            except Exception as error:  # noqa: BLE001 - it must not end the other computations
                ended[key] = None if isinstance(error, StopIteration) else error
                self._free_streams.append(slot.stream)
                del self._slots[key], self.progress[key]
        return ended

    def _advance_slot(self, key: K, slot: _Slot) -> None:
        if slot.stream is None:
            self.progress[key] = next(slot.steps)
            return
        if len(slot.queued_steps) == MAX_QUEUED_STEPS:
            if not slot.queued_steps[0].query():
                return
            slot.queued_steps.popleft()
        with torch.cuda.stream(slot.stream):
            self.progress[key] = next(slot.steps)
        slot.queued_steps.append(slot.stream.record_event())
