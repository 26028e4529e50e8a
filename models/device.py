"""Selects the device and its fastest precision, and tunes the memory allocator."""

import ctypes
import platform

import torch

CPU = torch.device("cpu")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
MAX_HEAP_ALLOCATION_BYTES = 2**24  # larger tensors would fragment the heap by gigabytes


def get_default_device() -> torch.device:
    return torch.device("cuda") if torch.cuda.is_available() else CPU


def find_gpu_problem() -> str | None:
    """Return why PyTorch cannot run a kernel on a GPU, or None if it can."""
    try:
        torch.ones(1, device="cuda").sum().item()
    except (RuntimeError, AssertionError) as error:  # the latter from a build without CUDA
        return f"PyTorch {torch.__version__} cannot use the GPU ({str(error).strip().splitlines()[0]})"
    return None


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions. Without them, it is several times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def create_autocast(device: torch.device) -> torch.autocast:
    """Return a reusable context that computes in bfloat16 if `device` has instructions for it."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


def configure_malloc() -> None:
    """Stop glibc from returning each large freed tensor to the kernel, which must zero the pages before their reuse."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**30)
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, MAX_HEAP_ALLOCATION_BYTES)
