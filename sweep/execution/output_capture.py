"""Captures what one job prints, although other jobs take their steps between its own."""

import io
import socket
import time
import traceback
from collections.abc import Callable
from contextlib import closing, redirect_stderr, redirect_stdout
from datetime import UTC, datetime

from funnel.sweep.state.logs import MAX_LOG_LENGTH, truncate_log
from funnel.training.task import Steps

FLUSH_INTERVAL_SECONDS = 10


class _BoundedBuffer(io.StringIO):
    def write(self, text: str) -> int:
        super().write(text)
        if self.tell() > 2 * MAX_LOG_LENGTH:
            super().write(self.take_text())
        return len(text)

    def take_text(self) -> str:
        text = truncate_log(self.getvalue())
        self.seek(0)
        self.truncate()
        return text


def capture_output(steps: Steps[None], title: str, append_log: Callable[[str], None]) -> Steps[None]:
    """Return `steps`, with their stdout, stderr and any traceback passed to `append_log` at intervals."""
    buffer, flush_at = _BoundedBuffer(), 0.0
    buffer.write(f"--- {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC, {socket.gethostname()}: {title}\n")
    with closing(steps):
        while True:
            progress = None
            try:
                with redirect_stdout(buffer), redirect_stderr(buffer):
                    progress = next(steps, None)
            except Exception:
                traceback.print_exc(file=buffer)
                raise
            finally:
                if buffer.tell() and (progress is None or time.monotonic() > flush_at):
                    append_log(buffer.take_text())
                    flush_at = time.monotonic() + FLUSH_INTERVAL_SECONDS
            if progress is None:
                return
            yield progress
