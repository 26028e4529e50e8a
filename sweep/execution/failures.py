"""Classifies a job's exception, so that a fault of its environment is never taken for the trial's."""

import re

import torch

from funnel.core.errors import FunnelError
from funnel.sweep.scheduling.messages import JobFailure
from funnel.sweep.storage.base import StorageAccessError

# PyTorch raises a plain RuntimeError for these. cuDNN finds no engine if the GPU's memory is nearly full.
CUDA_ERROR_PATTERN = re.compile(r"CUDA (driver )?error|CU[A-Z]+_STATUS|unable to find an engine|valid cuDNN algorithm")
MEMORY_ERROR_PATTERN = re.compile(r"can't allocate memory|bad_alloc|can't start new thread")
MAX_FOREIGN_MEMORY_FRACTION = 0.2  # of a GPU; the contexts of a sweep's idle workers take less


def format_error(error: BaseException) -> str:
    return str(error) if isinstance(error, FunnelError) else f"{type(error).__name__}: {error}"


def classify_failure(error: Exception, device: torch.device) -> JobFailure:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or MEMORY_ERROR_PATTERN.search(str(error)):
        if (fraction := measure_foreign_memory_fraction(device)) > MAX_FOREIGN_MEMORY_FRACTION:
            return JobFailure("contention", f"out of memory, while other processes hold {fraction:.0%} of the GPU's")
        return JobFailure("memory", "out of memory; reduce training.batch_size or data.size")
    if isinstance(error, torch.AcceleratorError) or CUDA_ERROR_PATTERN.search(str(error)):
        return JobFailure("crash", format_error(error).partition("\n")[0])
    is_environment = isinstance(error, OSError | StorageAccessError | ImportError)
    return JobFailure("environment" if is_environment else "job", format_error(error))


def measure_foreign_memory_fraction(device: torch.device) -> float:
    """Return the fraction of a GPU's memory that other processes hold, or 0 for a CPU."""
    if device.type != "cuda":
        return 0
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    return 1 - (free_bytes + torch.cuda.memory_reserved(device)) / total_bytes
