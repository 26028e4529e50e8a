"""Starts a private Ray instance that listens only on loopback and contacts no other host.

Every use of Ray's private API is in this module, which is why `pyproject.toml` bounds Ray's version.
"""

import logging
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import ray
from ray._private import ray_constants

from funnel.core.environment import override_environment
from funnel.sweep.execution import reaper

AUTH_TOKEN = secrets.token_hex(32)  # excludes this machine's other users; Ray reads it only once in a process
OBJECT_STORE_BYTES = 100 * 2**20  # a local sweep sends no data through it
USER_HOME_VARIABLE = "FUNNEL_USER_HOME"


@contextmanager
def start_local_ray() -> Iterator[None]:
    ray_home = tempfile.mkdtemp(prefix="funnel", dir="/tmp")  # socket paths must be short, and TMPDIR may be long
    # Unless its home directory has this file, Ray queries cloud metadata addresses to identify its host.
    Path(ray_home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    session_variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Ray on loopback on Linux too
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": AUTH_TOKEN,
    }
    # SPT_NOENV keeps the environment of Ray's processes readable, which is how the reaper identifies them.
    startup_variables = {"HOME": ray_home, USER_HOME_VARIABLE: str(Path.home()), "SPT_NOENV": "1"}
    with ExitStack() as stack:
        reaper_command = [sys.executable, "-P", reaper.__file__, ray_home]
        stack.enter_context(subprocess.Popen(reaper_command, stdin=subprocess.PIPE, process_group=0))
        stack.enter_context(override_environment(session_variables))
        # This process read RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER into a constant when it imported Ray.
        stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        ray_constants.ENABLE_RAY_CLUSTER = False
        stack.callback(ray.shutdown)
        with override_environment(startup_variables):
            ray.init(
                "local",
                include_dashboard=False,
                logging_level=logging.CRITICAL,
                log_to_driver=False,
                object_store_memory=OBJECT_STORE_BYTES,
                _temp_dir=ray_home,
            )
        yield


def restore_user_home() -> None:
    """Reset HOME in a local worker, which inherits Ray's temporary one but needs the user's caches and credentials."""
    if user_home := os.environ.get(USER_HOME_VARIABLE):
        os.environ["HOME"] = user_home
