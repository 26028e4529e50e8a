"""The training adversary: M independent eavesdroppers, computed as one grouped network."""

import math
from typing import Protocol

import torch
from torch import Tensor, nn

from funnel.models.layers import PReLU, Shape, compute_grid_shape, reshape_to_grid


class Adversary(Protocol):
    """A module whose constructor takes the image's shape, the numbers of symbols, classes and Eves, and `args`."""

    def forward(self, received: Tensor, /) -> Tensor:
        """Map the Eves' signals, `[B, eves, symbols, 2]`, to logits `[B, eves, classes]`."""


class GroupedLinear(nn.Module):
    """Independent linear layers, from `[B, groups * in_features]` to `[B, groups * out_features]`."""

    def __init__(self, group_count: int, in_features: int, out_features: int):
        super().__init__()
        bound = 1 / math.sqrt(in_features)
        self.weight = nn.Parameter(torch.empty(group_count, in_features, out_features).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(group_count, 1, out_features))

    def forward(self, x: Tensor) -> Tensor:
        grouped = x.unflatten(1, (len(self.weight), -1)).transpose(0, 1)
        return torch.baddbmm(self.bias, grouped, self.weight).transpose(0, 1).flatten(1)


class AdversaryEnsemble(nn.Module, Adversary):
    """A small convolutional network for each Eve.

    If `colluding`, it sums their logits with the learned weights `votes`, and returns `[B, 1, classes]`.
    """

    def __init__(self, image_shape: Shape, symbol_count: int, class_count: int, eve_count: int, colluding: bool):
        super().__init__()
        self.eve_count, self.grid_shape = eve_count, compute_grid_shape(image_shape, 2 * symbol_count)
        strided_size = [math.ceil(side / 2) for side in self.grid_shape[1:]]
        height, width = (min(side, 4) for side in strided_size)
        self.layers = nn.Sequential(
            nn.Conv2d(eve_count * self.grid_shape[0], eve_count * 32, 3, 1, 1, groups=eve_count),
            PReLU(eve_count),
            nn.Conv2d(eve_count * 32, eve_count * 64, 3, 2, 1, groups=eve_count),
            PReLU(eve_count),
            nn.AdaptiveAvgPool2d((height, width)) if max(strided_size) > 4 else nn.Identity(),
            nn.Flatten(),
            GroupedLinear(eve_count, 64 * height * width, 128),
            PReLU(eve_count),
            GroupedLinear(eve_count, 128, class_count),
        )
        self.votes = nn.Parameter(torch.full((eve_count, 1), 1 / eve_count)) if colluding else None

    def forward(self, received: Tensor) -> Tensor:
        logits: Tensor = self.layers(reshape_to_grid(received.flatten(2), self.grid_shape)).float()
        logits = logits.unflatten(1, (self.eve_count, -1))
        return logits if self.votes is None else (self.votes * logits).sum(1, keepdim=True)
