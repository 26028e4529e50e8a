"""What workers report to the driver."""

from dataclasses import dataclass, field
from typing import Literal

type FailureKind = Literal[
    "job",  # the job's own code raised an exception
    "memory",  # it ran out of memory
    "contention",  # it ran out of memory, much of which other processes hold
    "crash",  # its process died, or its GPU context is unusable
    "environment",  # its node lacks credentials, a file or a working disk
]


@dataclass(frozen=True)
class JobFailure:
    kind: FailureKind
    message: str


@dataclass(frozen=True, kw_only=True)
class WorkerIdentity:
    id: str
    node: str
    device_id: str  # equal for workers that share a GPU's memory or, without a GPU, a node's


@dataclass(frozen=True, kw_only=True)
class WorkerReport:
    """Jobs are identified by their `output_key`."""

    worker: WorkerIdentity
    progress: dict[str, float] = field(default_factory=dict)  # of the unfinished jobs
    ended: dict[str, JobFailure | None] = field(default_factory=dict)  # since the previous report
    free_slot_count: int = 0
    fault: str | None = None  # why this worker cannot run jobs at present
