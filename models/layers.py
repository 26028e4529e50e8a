"""Layers that several networks share, and the feature grid on which symbols are arranged.

Attribute names of modules, and positions in each `nn.Sequential`, are keys of stored weights.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from funnel.models.cpu_kernels import PReLUFunction

type Shape = tuple[int, int, int]  # channels, height, width

PATCH_SIZE = 4


def compute_grid_shape(image_shape: Shape, value_count: int) -> Shape:
    """Return the smallest grid with one cell for each patch of the image that holds `value_count` real numbers."""
    height, width = (math.ceil(side / PATCH_SIZE) for side in image_shape[1:])
    return math.ceil(value_count / (height * width)), height, width


def reshape_to_grid(values: Tensor, grid_shape: Shape) -> Tensor:
    """Pad `values`, `[B, streams, values]`, with zeros, and reshape them to `[B, streams * channels, H, W]`."""
    padded = F.pad(values, (0, math.prod(grid_shape) - values.shape[2]))
    return padded.reshape(values.shape[0], -1, *grid_shape[1:]).contiguous(memory_format=torch.channels_last)


def zero_parameters[M: nn.Module](module: M) -> M:
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    return module


def move_channels_last[M: nn.Module](module: M, device: torch.device) -> M:
    """Move `module` to `device`, in the memory format in which its convolutions are fastest."""
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return module


class PReLU(nn.Module):
    """max(x, 0) + a · min(x, 0), with one slope a for each of `group_count` groups of channels."""

    def __init__(self, group_count: int = 1):
        super().__init__()
        self.slope = nn.Parameter(torch.full((group_count,), 0.25))

    def forward(self, x: Tensor) -> Tensor:
        slopes = self.slope.to(x.dtype)
        if len(slopes) > 1:
            slopes = slopes.repeat_interleave(x.shape[1] // len(slopes))
        output: Tensor = PReLUFunction.apply(x, slopes)
        return output


class Residual(nn.Sequential):
    """x + f(x). The last layer of f is initialised to zero, so the block starts as the identity."""

    def __init__(self, *layers: nn.Module):
        super().__init__(*layers)
        zero_parameters(layers[-1])

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = x + super().forward(x)  # type: ignore[no-untyped-call]
        return output


class GlobalFiLM(nn.Module):
    """Scales and shifts each channel as a function of the whole image's statistics. It starts as the identity.

    The fading gain and the power normalisation are each one number for an image, which a convolution cannot measure.
    """

    def __init__(self, width: int):
        super().__init__()
        self.hidden = nn.Linear(2 * width, width)
        self.out = zero_parameters(nn.Linear(width, 2 * width))

    def forward(self, x: Tensor) -> Tensor:
        statistics = torch.cat([x.mean((2, 3)), (x.square().mean((2, 3)) + 1e-3).log() / 4], 1)
        scale, shift = (self.out(F.silu(self.hidden(statistics))) / 4)[..., None, None].chunk(2, 1)
        return torch.addcmul(shift, x, 1 + scale)
