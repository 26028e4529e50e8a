"""Turns SIGINT and SIGTERM into one exception, so that every clean-up handler runs."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class SignalInterrupt(KeyboardInterrupt):
    def __init__(self, signal_number: int):
        self.exit_status = 128 + signal_number


@contextmanager
def raise_on_signal() -> Iterator[None]:
    def raise_interrupt(signal_number: int) -> None:
        raise SignalInterrupt(signal_number)

    with _install_handler(raise_interrupt):
        yield


@contextmanager
def defer_signal() -> Iterator[Callable[[], bool]]:
    """Yield a function that says whether a signal has arrived. Raise after the block, or at a second signal."""
    received: list[int] = []

    def record_signal(signal_number: int) -> None:
        if received:
            raise SignalInterrupt(signal_number)
        received.append(signal_number)

    with _install_handler(record_signal):
        yield lambda: bool(received)
    if received:
        raise SignalInterrupt(received[0])


@contextmanager
def _install_handler(handler: Callable[[int], None]) -> Iterator[None]:
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, lambda number, frame: handler(number)) for number in numbers}
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)
