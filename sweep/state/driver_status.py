"""The file in which a driver reports what it is doing. Its rewrites are the driver's heartbeat."""

import time
from dataclasses import dataclass, field, replace
from typing import Literal

from funnel.sweep.state import paths
from funnel.sweep.state.serialization import decode_json
from funnel.sweep.storage.base import HEARTBEAT_SECONDS, MAX_MISSED_HEARTBEATS, Storage, read_if_exists

MAX_CLOCK_SKEW_SECONDS = 600

type DriverState = Literal["running", "stopped", "failed", "killed"]


@dataclass(frozen=True, kw_only=True)
class JobStatus:
    job: str
    kind: Literal["training", "audit", "shared"]
    trial: int | None
    node: str
    progress: float


@dataclass(frozen=True, kw_only=True)
class DriverStatus:
    state: DriverState = "stopped"
    updated_at: float = 0.0  # Unix time
    jobs: list[JobStatus] = field(default_factory=list)
    remaining_seconds: float | None = None
    problems: list[str] = field(default_factory=list)


def read_driver_status(storage: Storage) -> DriverStatus:
    """Return the latest driver's status. If it claims to be running, wait for a heartbeat to show that it is."""

    def read_status() -> DriverStatus:
        content = read_if_exists(storage, paths.DRIVER_STATUS_KEY)
        return decode_json(DriverStatus, content, f"{storage}/{paths.DRIVER_STATUS_KEY}") if content else DriverStatus()

    if (status := read_status()).state != "running":
        return status
    is_recent = time.time() - status.updated_at < MAX_CLOCK_SKEW_SECONDS
    deadline = time.monotonic() + MAX_MISSED_HEARTBEATS * HEARTBEAT_SECONDS
    while is_recent and time.monotonic() < deadline:
        time.sleep(HEARTBEAT_SECONDS / 10)
        if (latest := read_status()) != status:
            return latest
    return replace(status, state="killed", jobs=[], remaining_seconds=None)
