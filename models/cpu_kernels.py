"""Layers that compute what PyTorch's do, but faster on a CPU in float32.

There, multiplications dominate an audit. Winograd's minimal filtering (Lavin and Gray, 2016) needs 36 instead of 144
for a 4 x 4 tile with a 3 x 3 kernel, and 64 instead of 400 with a 5 x 5 kernel. PyTorch has no such kernel for
training, so the transforms are matrix products, which autograd differentiates.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

TILE_SIZE = 4
INTERPOLATION_POINTS = (0, 1, -1, 2, -1 / 2, 1 / 2, -2)  # these keep the rounding error small
# Beyond these limits, the transforms cost more than they save.
MAX_INPUT_SIDE = 32
MIN_KERNEL_CHANNEL_PRODUCT = 288  # the kernel size times the sum of input and output channels


def _build_vandermonde(point_count: int, coefficient_count: int) -> Tensor:
    """Return the matrix that evaluates a polynomial at `point_count` points, the last of which is infinity."""
    points = torch.tensor(INTERPOLATION_POINTS[: point_count - 1], dtype=torch.double)
    return torch.cat([points[:, None] ** torch.arange(coefficient_count), torch.eye(coefficient_count)[-1:]])


@cache
def _build_2d_transform(point_count: int, coefficient_count: int) -> Tensor:
    """Return the Vandermonde matrix for rows and columns together, `[points², coefficients²]`."""
    vandermonde = _build_vandermonde(point_count, coefficient_count)
    return torch.kron(vandermonde, vandermonde).float()


@cache
def _build_input_transform(point_count: int, side: int) -> Tensor:
    """Return `[tiles, points, side]`, which pads a line, splits it into overlapping tiles and transforms each."""
    margin = (point_count - TILE_SIZE) // 2
    padding = torch.eye(side + -side % TILE_SIZE + 2 * margin, dtype=torch.double)[:, margin : margin + side]
    tiling = padding.unfold(0, point_count, TILE_SIZE).mT
    return (_build_vandermonde(point_count, point_count).inverse().T @ tiling).float()


def _convolve_winograd(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `F.conv2d(x, weight, bias, padding="same")` for a kernel of 3 x 3 or 5 x 5."""
    (batch_size, channel_count, height, width), kernel_size = x.shape, weight.shape[3]
    point_count = TILE_SIZE + kernel_size - 1
    filters = _build_2d_transform(point_count, kernel_size) @ weight.permute(2, 3, 1, 0).reshape(kernel_size**2, -1)
    filters = filters.unflatten(1, (channel_count, -1))
    vertical = _build_input_transform(point_count, height)
    horizontal = _build_input_transform(point_count, width).transpose(0, 1).flatten(0, 1).expand(point_count, -1, -1)
    rows = vertical.flatten(0, 1) @ x.permute(2, 3, 0, 1).reshape(height, -1)
    output_rows = []
    for tile_row in rows.view(len(vertical), point_count, width, -1):  # one row of tiles at a time avoids a copy
        products = torch.bmm(horizontal, tile_row).view(point_count**2, -1, channel_count).bmm(filters)
        tiles = _build_2d_transform(point_count, TILE_SIZE).T @ products.flatten(1)
        tiles = tiles.view(TILE_SIZE, TILE_SIZE, math.ceil(width / TILE_SIZE), batch_size, -1)
        output_rows.append(tiles.permute(3, 0, 2, 1, 4))
    y = torch.cat(output_rows, 1).flatten(2, 3)[:, :height, :width].permute(0, 3, 1, 2)
    return y if bias is None else y + bias[:, None, None]


def _supports_input(x: Tensor) -> bool:
    return (
        not torch.compiler.is_exporting()
        and x.is_cpu
        and not torch.is_autocast_enabled("cpu")
        and all(TILE_SIZE <= side <= MAX_INPUT_SIDE for side in x.shape[2:])
    )


def _is_faster_with_winograd(layer: nn.Conv2d | nn.ConvTranspose2d) -> bool:
    kernel_size, channel_sum = layer.kernel_size[0], layer.in_channels + layer.out_channels
    return kernel_size in (3, 5) and layer.stride[0] == 1 and kernel_size * channel_sum >= MIN_KERNEL_CHANNEL_PRODUCT


class Conv(nn.Conv2d):
    """A convolution whose padding preserves the input's size at a stride of 1."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, bias: bool = True):
        super().__init__(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        if _is_faster_with_winograd(self) and _supports_input(x):
            return _convolve_winograd(x, self.weight, self.bias)
        return super().forward(x)


class TransposedConv(nn.ConvTranspose2d):
    """A transposed convolution whose padding multiplies the input's size by `stride`."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1):
        super().__init__(in_channels, out_channels, kernel_size, stride, kernel_size // 2, stride - 1)

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        if _is_faster_with_winograd(self) and _supports_input(x):
            return _convolve_winograd(x, self.weight.flip(2, 3).transpose(0, 1), self.bias)
        if (self.kernel_size[0], self.stride[0]) == (9, 2) and self.bias is not None and _supports_input(x):
            # Each pixel of a 2 x 2 block is a 5 x 5 convolution. PyTorch's kernel is slow for few output channels.
            weight = F.pixel_unshuffle(F.pad(self.weight, (0, 1, 0, 1)), 2).flip(2, 3).transpose(0, 1)
            return F.pixel_shuffle(_convolve_winograd(x, weight, self.bias.repeat_interleave(4)), 2)
        return super().forward(x, output_size)


class PReLUFunction(torch.autograd.Function):
    """`F.prelu`, with a backward pass that is five times as fast on a CPU."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, slopes: Tensor) -> Tensor:
        ctx.save_for_backward(x, slopes)
        return F.prelu(x, slopes)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, slopes = ctx.saved_tensors
        if gradient.stride() != x.stride():
            gradient = torch.empty_like(x).copy_(gradient)
        slopes = slopes.view(-1, *[1] * (x.ndim - 2))
        positive_part = torch.ops.aten.threshold_backward(gradient, x, 0)
        negative_part = gradient - positive_part
        return positive_part.addcmul_(negative_part, slopes), negative_part.mul_(x).sum_to_size(slopes.shape).flatten()
