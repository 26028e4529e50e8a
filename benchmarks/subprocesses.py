"""Runs commands and functions in new processes.

This module imports only the standard library, because a child's peak memory includes its parent's at the fork.
"""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from resource import struct_rusage
from typing import TypedDict

FUNNEL = Path(sys.executable).with_name("funnel")


class CommandResult(TypedDict):
    stdout: str
    seconds: float
    cpu_seconds: float  # including the descendants that the command waited for
    peak_megabytes: float  # of the largest process


def get_peak_megabytes(usage: struct_rusage) -> float:
    """Return the peak resident memory in `usage`, which macOS reports in bytes and Linux in kilobytes."""
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def run_command(command: Sequence[object], directory: Path | None = None, quiet: bool = False) -> CommandResult:
    """Run `command` in `directory` until it exits or prints a server's URL. `quiet` discards its standard error."""
    arguments, stderr = list(map(str, command)), subprocess.DEVNULL if quiet else None
    started_at, lines, is_serving = time.perf_counter(), [], False
    with subprocess.Popen(arguments, cwd=directory, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        for line in process.stdout:
            lines.append(line)
            if is_serving := line.startswith("http"):
                break
        seconds = time.perf_counter() - started_at
        if is_serving:
            process.terminate()
        _, status, usage = os.wait4(process.pid, 0)
    if status and not is_serving:
        raise SystemExit(f"{' '.join(arguments)} exited with status {os.waitstatus_to_exitcode(status)}")
    return CommandResult(
        stdout="".join(lines),
        seconds=seconds,
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        peak_megabytes=get_peak_megabytes(usage),
    )


def run_in_subprocesses[T](
    function: Callable[[], T], process_count: int = 1, start_method: str | None = None
) -> list[T]:
    """Call `function` in each of `process_count` new, concurrent processes, and return the results."""
    with ProcessPoolExecutor(process_count, multiprocessing.get_context(start_method)) as pool:
        futures = [pool.submit(function) for _ in range(process_count)]
        return [future.result() for future in futures]
