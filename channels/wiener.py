"""A Wiener filter along the principal axes of a stream.

A defended encoder concentrates its power in a few directions. Without this filter, an attacker would spend her
training steps on finding them.
"""

import torch
from torch import Tensor

from funnel.core.seeding import isolate_global_rng

MAX_AXES = 512  # all other directions are assumed to have equal power
PILOT_VARIANCE_RATIO = 1e-6  # a value whose variance is below this fraction of the mean variance is a pilot


class WienerFilter:
    """A filter that is fitted to `samples`, `[N, symbols, 2]`, of one stream with its mean subtracted."""

    def __init__(self, samples: Tensor):
        values = samples.flatten(1)
        variance = values.square().mean(0)
        axis_count = max(1, min(MAX_AXES, values.shape[1], len(values) // 4))
        self.payload_mask = variance > PILOT_VARIANCE_RATIO * variance.mean()
        with isolate_global_rng(0, samples.device):
            _, singular_values, self.axes = torch.svd_lowrank(values, axis_count)
        axis_power = singular_values.square() / len(values)
        residual_count = (self.payload_mask.sum() - axis_count).clamp(min=1)
        residual_power = (variance.sum() - axis_power.sum()).clamp(min=0) / residual_count
        self.power = torch.cat([axis_power, residual_power[None]])

    def __call__(self, signal: Tensor, gain: Tensor, noise_variance: Tensor) -> tuple[Tensor, Tensor]:
        """Return the MMSE estimate of x, and that estimate with its axes whitened.

        `signal`, `[B, symbols, 2]`, is `gain` · x plus noise of complex variance `gain` · `noise_variance`, both `[B]`.
        """
        values = signal.flatten(1) * self.payload_mask
        coordinates = values @ self.axes
        total_power = self.power * gain[:, None] + noise_variance[:, None] / 2

        def scale_axes(factors: Tensor) -> Tensor:
            axis_factors, residual_factor = factors[:, :-1], factors[:, -1:]
            correction = coordinates * (axis_factors - residual_factor)
            return torch.addmm(values * residual_factor, correction, self.axes.T).view_as(signal)

        return scale_axes(self.power / total_power), scale_axes(self.power.sqrt() / total_power)
