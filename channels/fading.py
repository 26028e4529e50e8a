"""Slow fading: one gain for each antenna, receiver and image, with E|h|² = 1."""

import math
from typing import Protocol, cast

import torch
from torch import Tensor

from funnel.channels.measured import load_cached_gains
from funnel.channels.ops import sample_normal
from funnel.channels.settings import ChannelSettings
from funnel.core.custom import is_class_name
from funnel.core.imports import instantiate_class


class Channel(Protocol):
    """A distribution of gains. Its constructor takes the number of Alice's antennas, and then the spec's `args`."""

    def sample_gains(self, batch_size: int, receiver_count: int, generator: torch.Generator, /) -> Tensor:
        """Return gains `[B, receivers, antennas, 2]` with a mean power of 1, drawn only from `generator`."""


class Fading:
    """The `Channel` of any kind. For a measured channel, `held_out` selects the gains that training does not use."""

    def __init__(self, channel: ChannelSettings, antenna_count: int, device: torch.device, held_out: bool = False):
        self.channel, self.antenna_count = channel, antenna_count
        self.custom_channel: Channel | None = None
        if is_class_name(channel.kind):
            self.custom_channel = cast(Channel, instantiate_class(channel.kind, object, antenna_count, **channel.args))
        if channel.kind == "measured":
            self.measured_gains = torch.view_as_real(torch.tensor(load_cached_gains(channel, held_out), device=device))

    def sample_gains(self, batch_size: int, receiver_count: int, generator: torch.Generator) -> Tensor:
        """Return independent gains, `[B, receivers, antennas, 2]`."""
        if self.custom_channel:
            return self.custom_channel.sample_gains(batch_size, receiver_count, generator)
        shape, device = (batch_size, receiver_count, self.antenna_count), generator.device
        if self.channel.kind == "measured":
            indices = torch.randint(len(self.measured_gains), shape[:2], generator=generator, device=device)
            return self.measured_gains[indices]
        scattered = sample_normal((*shape, 2), generator) / math.sqrt(2)
        if self.channel.kind == "rayleigh":
            return scattered
        angle = 2 * math.pi * torch.rand(shape, generator=generator, device=device)
        if self.channel.kind != "nakagami":
            # The direct path has phase 0 at the first antenna and a random phase at the others. One antenna is
            # therefore the textbook channel, and several give Alice no beamforming gain.
            angle[..., 0] = 0
        direct = torch.stack([angle.cos(), angle.sin()], -1)
        match self.channel.kind:
            case "awgn":
                return direct
            case "rician":
                k = self.channel.k_factor
                return math.sqrt(k / (k + 1)) * direct + math.sqrt(1 / (k + 1)) * scattered
            case _:  # nakagami
                # In PyTorch 2.11, which this package supports, `Gamma.sample` takes no generator.
                m = torch.full((*shape, 1), float(self.channel.m), device=device)
                return direct * (torch._standard_gamma(m, generator) / m).sqrt()
