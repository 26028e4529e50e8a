"""Augmentations of a batch of images, `[B, C, H, W]`, that prepare a classifier for an eavesdropper's images."""

import torch
from torch import Tensor
from torch.nn import functional as F

from funnel.channels.ops import sample_normal, to_complex

MIN_SNR_DB, MAX_SNR_DB = -15, 30


def shift_images(images: Tensor, generator: torch.Generator) -> Tensor:
    """Translate each image by up to a sixteenth of its size in each direction, with reflected borders."""
    batch_size, _, height, width = images.shape
    margin = max(1, min(height, width) // 16)
    top, left = torch.randint(2 * margin + 1, (2, batch_size), generator=generator, device=images.device)
    crops = F.pad(images, [margin] * 4, mode="reflect").unfold(2, height, 1).unfold(3, width, 1)
    return crops[torch.arange(batch_size, device=images.device), :, top, left].contiguous()


def degrade_images(images: Tensor, generator: torch.Generator) -> Tensor:
    """Return each image as the optimal linear link would deliver it, at a random SNR.

    That link gives each frequency a power in proportion to its amplitude, and ends in a Wiener filter.
    """
    mean, axes = images.mean(0), (1, 2, 3)
    spectrum = torch.fft.rfftn(images - mean, dim=axes)
    amplitude = (spectrum.real.square() + spectrum.imag.square()).mean(0).sqrt() + 1e-9
    snr_db = torch.empty_like(images[:, :1, :1, :1]).uniform_(MIN_SNR_DB, MAX_SNR_DB, generator=generator)
    snr = 10 ** (snr_db / 10) * (amplitude / amplitude.mean())
    wiener_gain = snr / (1 + snr)
    noise_std = amplitude * (wiener_gain * (1 - wiener_gain) / 2).sqrt()
    noise = to_complex(sample_normal((*spectrum.shape, 2), generator) * noise_std[..., None])
    degraded: Tensor = torch.fft.irfftn(wiener_gain * spectrum + noise, images.shape[1:], axes)
    return mean + degraded
