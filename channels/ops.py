"""Complex arithmetic, power and noise.

A complex number is a trailing (real, imaginary) pair, because complex tensors do not export.
"""

import torch
from torch import Tensor


def multiply_complex(a: Tensor, b: Tensor) -> Tensor:
    """Return the complex product of two tensors of pairs that broadcast."""
    return a * b[..., :1] + torch.stack([-a[..., 1], a[..., 0]], -1) * b[..., 1:]


def conjugate(pairs: Tensor) -> Tensor:
    return torch.stack([pairs[..., 0], -pairs[..., 1]], -1)


def to_complex(pairs: Tensor) -> Tensor:
    return torch.view_as_complex(pairs.contiguous())


def select_values(values: Tensor, indices: Tensor) -> Tensor:
    """Return `values[..., indices]`. On a CPU, that expression and its gradient are several times slower."""
    selected = values.gather(-1, indices.flatten().expand(*values.shape[:-1], -1))
    return selected.view(*values.shape[:-1], *indices.shape)


def normalize_energy(signal: Tensor, energy: float) -> Tensor:
    """Scale each item of `signal`, `[B, antennas, symbols, 2]`, to `energy` over all its antennas."""
    return signal * torch.rsqrt(signal.square().sum((1, 2, 3), keepdim=True) / energy + 1e-20)


def measure_power(signal: Tensor) -> Tensor:
    """Return the mean power, `[..., 1, 1]`, of `signal`, `[..., symbols, 2]`, without a gradient."""
    return signal.detach().square().sum(-1, keepdim=True).mean(-2, keepdim=True)


def compute_noise_variance(snr_db: float) -> float:
    """Return σ² of one complex symbol. `snr_db` is relative to the power limit of 1, not to measured power."""
    return float(10 ** (-snr_db / 10))


def sample_normal(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.randn(shape, generator=generator, device=generator.device)


def apply_channel(
    codewords: Tensor, gains: Tensor, noise_variance: float | Tensor, generator: torch.Generator
) -> Tensor:
    """Return y = hᵀX + noise at each receiver, `[B, receivers, symbols, 2]`.

    `codewords` is `[B, antennas, symbols, 2]`, `gains` is `[B, receivers, antennas, 2]`, and `noise_variance` is a
    scalar, `[receivers, 1, 1]` or `[B, 1, 1, 1]`.
    """
    faded = torch.view_as_real(to_complex(gains) @ to_complex(codewords))
    return faded + (noise_variance / 2) ** 0.5 * sample_normal(faded.shape, generator)
