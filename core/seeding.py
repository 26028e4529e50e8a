"""Seeds that make a job's random numbers independent of other jobs in its process, and of interruptions."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive_seed(*keys: int) -> int:
    """Return a seed that depends only on `keys`, such as a job's seed and a step's index."""
    return hash(keys)


def create_generator(seed: int, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(seed)


@contextmanager
def isolate_global_rng(seed: int, device: torch.device) -> Iterator[None]:
    """Seed PyTorch's global generators of the CPU and of `device` for the block, and restore their state after it.

    This is for code that takes no generator: weight initialisation, dropout and `torch.svd_lowrank`.
    """
    uses_cuda = device.type == "cuda"
    with torch.random.fork_rng([device] if uses_cuda else [], device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if uses_cuda:
            torch.cuda.manual_seed(seed)
        yield
