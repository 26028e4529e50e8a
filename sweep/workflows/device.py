"""Selects this process's device, and says so if that is not the machine's GPU."""

from pathlib import Path

import torch

from funnel.models.device import CPU, find_gpu_problem, get_default_device
from funnel.sweep.reporting.progress import console
from funnel.sweep.spec.model import Resources


def select_device(resources: Resources) -> torch.device:
    if resources.gpus_per_trial == 0:
        return CPU
    if (device := get_default_device()) == CPU and any(Path("/dev").glob("nvidia[0-9]*")):
        console.print(f"{find_gpu_problem()}, so this runs on the CPU.")
    return device
