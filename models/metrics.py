"""Image quality metrics. Each takes two batches `[B, C, H, W]` in [0, 1], and returns a value for each image, `[B]`."""

from functools import cache

import torch
from torch import Tensor

SSIM_WINDOW_SIZE = 11
MAX_PSNR_DB = 100


@cache
def _build_gaussian_filter(size: int, device: torch.device) -> Tensor:
    """Return a Gaussian filter (σ = 1.5) without padding, as a matrix `[size, size - 10]`."""
    offset = torch.arange(size)[:, None] - torch.arange(size - SSIM_WINDOW_SIZE + 1) - SSIM_WINDOW_SIZE // 2
    taps = torch.exp(-offset.square() / (2 * 1.5**2)) * (offset.abs() <= SSIM_WINDOW_SIZE // 2)
    return (taps / taps.sum(0)).to(device)


def compute_ssim(a: Tensor, b: Tensor) -> Tensor:
    """Return the SSIM of Wang et al. (2004). That of torchmetrics averages padded borders, and is ten times slower."""
    row_filter, column_filter = (_build_gaussian_filter(size, a.device) for size in a.shape[2:])

    def blur(images: Tensor) -> Tensor:
        return (images @ column_filter).mT.contiguous() @ row_filter

    with torch.autocast(a.device.type, enabled=False):
        a, b = a.float().contiguous(), b.float().contiguous()
        mean_a, mean_b = blur(a), blur(b)
        product, squares = mean_a * mean_b, mean_a.square() + mean_b.square()
        luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
        structure = (2 * (blur(a * b) - product) + 0.03**2) / (blur(a * a + b * b) - squares + 0.03**2)
        return (luminance * structure).mean((1, 2, 3))


def compute_psnr(a: Tensor, b: Tensor) -> Tensor:
    """Return the PSNR in dB, up to `MAX_PSNR_DB`."""
    from torchmetrics.functional.image import peak_signal_noise_ratio  # a slow import, which training does not need

    psnr = peak_signal_noise_ratio(a, b, data_range=1.0, reduction="none", dim=(1, 2, 3))
    return psnr.reshape(len(a)).clamp(max=MAX_PSNR_DB)
