"""Kills a private Ray instance when the process that started it exits, even by SIGKILL.

Ray's own agents outlive a killed driver. This module runs as a script, and waits for its standard input to close.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def reap_processes(ray_home: str) -> None:
    """Kill every process whose HOME is `ray_home`, and delete that directory."""
    while processes := [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("HOME") == ray_home
    ]:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=0.1)
    shutil.rmtree(ray_home, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    reap_processes(sys.argv[1])
