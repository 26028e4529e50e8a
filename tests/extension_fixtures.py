"""A user's class for each extension point."""

import math

import torch
from torch import nn

from funnel.sweep.extensions import PilotScheme


class AdaptiveEncoder(nn.Linear):
    def __init__(self, image_shape, streams, values):
        super().__init__(math.prod(image_shape) + 1, streams * values)
        self.offset = nn.Parameter(torch.zeros(()))  # only the auxiliary loss depends on it

    def forward(self, images, snr_db):
        values = super().forward(torch.cat([images.flatten(1), snr_db[:, None] / 10], 1))
        return values[:, None], (self.offset - 1).square()


class AdaptiveDecoder(nn.Linear):
    def __init__(self, image_shape, values):
        super().__init__(values + 1, math.prod(image_shape))
        self.image_shape = image_shape

    def forward(self, values, snr_db):
        return super().forward(torch.cat([values, snr_db[:, None] / 10], 1)).unflatten(1, self.image_shape)


class MeanLoss(nn.Module):
    uses_adversary = False

    def __init__(self, target=1.0):
        super().__init__()
        self.target, self.level = target, nn.Parameter(torch.zeros(()))

    def forward(self, batch):
        return batch.codewords.mean(0).square().mean() + (self.level - self.target).square()


class BrokenLoss(nn.Module):
    def forward(self, batch):
        return batch.gain


class LinearAdversary(nn.Linear):
    def __init__(self, image_shape, symbols, classes, eves):
        super().__init__(2 * symbols, classes)

    def forward(self, received):
        return super().forward(received.flatten(2))


class ConstantChannel:
    def __init__(self, antennas, gain=1.0):
        self.antennas, self.gain = antennas, gain

    def sample_gains(self, batch_size, receivers, generator):
        return torch.tensor([0.0, self.gain], device=generator.device).repeat(batch_size, receivers, self.antennas, 1)


class ReversedScheme(PilotScheme):
    def transmit(self, streams, *side_inputs):
        return super().transmit(streams.flip(2))


class LoudScheme(PilotScheme):
    def transmit(self, streams, *side_inputs):
        return 2 * super().transmit(streams)
