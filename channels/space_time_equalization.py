"""An eavesdropper's receiver for an orthogonal space-time code, which it detects from the codewords of any link.

Such a code spreads each value over several time slots, so a receiver that equalises each slot separately would miss
much of the signal. This one combines the slots as Bob does. That loses no information, and leaves a link with one
antenna whose gain is the root mean square of the actual gains.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from funnel.channels.equalization import MIN_SIGNAL_FRACTION, BlindReceiver, EqualizedBatch, Equalizer
from funnel.channels.ops import apply_channel, sample_normal, select_values, to_complex
from funnel.channels.space_time import MAX_ANTENNAS, CopyLayout, build_layout, get_design
from funnel.core.seeding import create_generator

HASHED_CODEWORD_COUNT = 256
ORTHOGONALITY_TOLERANCE = 1e-2  # covers TF32 on a GPU


def fit_equalizer(codewords: Tensor, bob_gain_estimate: Tensor | None) -> Equalizer:
    """Return the equaliser that suits `codewords`, `[B, antennas, symbols, 2]`."""
    is_variable = (codewords != codewords[0]).any(0)
    antennas = is_variable.flatten(1).any(1).nonzero()[:, 0]
    if bob_gain_estimate is None and len(antennas) > 1:
        signals, is_variable = codewords[:, antennas], is_variable[antennas]
        for fit_layout in (_fit_built_in_layout, partial(_find_copy_layout, signals)):
            layout = fit_layout(is_variable)
            if (
                layout
                and (is_variable <= layout.build_mask(signals.shape[2])).all()
                and _is_orthogonal(layout, signals)
            ):
                return SpaceTimeEqualizer(codewords, antennas, layout)
    return Equalizer(codewords, bob_gain_estimate)


def _fit_built_in_layout(is_variable: Tensor) -> CopyLayout | None:
    """Return the layout of the scheme `space_time`. Unlike a detected one, it is exact if an encoder repeats values."""
    (antenna_count, symbol_count, _), block_length = is_variable.shape, len(get_design(len(is_variable)))
    slot_count = block_length * (int(is_variable.nonzero()[:, 1].max()) // block_length + 1)
    is_possible = antenna_count <= MAX_ANTENNAS and slot_count <= symbol_count
    return build_layout(antenna_count, slot_count).to(is_variable.device) if is_possible else None


def _find_copy_layout(signals: Tensor, is_variable: Tensor) -> CopyLayout | None:
    """Return the layout of `signals`, `[B, antennas, symbols, 2]`, if all antennas send the same values up to sign.

    The values are in the order and have the sign of their earliest copy, which is how the encoder produced them.
    """
    signals, is_variable, antenna_count = signals.flatten(2), is_variable.flatten(1), len(is_variable)
    if len(is_variable.sum(1).unique()) > 1:
        return None
    indices = is_variable.nonzero()[:, 1].view(antenna_count, -1)
    values = signals[:HASHED_CODEWORD_COUNT].take_along_dim(indices[None], 2)
    weights = torch.randint(2**62, (len(values), 1, 1), generator=create_generator(0, torch.device("cpu")))
    first_signs = values.take_along_dim((values != 0).byte().argmax(0, keepdim=True), 0).sign()
    canonical_values = values * first_signs + 0.0  # the sum turns -0.0 into 0.0
    hashes, order = (canonical_values.view(torch.int32) * weights.to(values.device)).sum(0).sort(stable=True)
    if (hashes != hashes[0]).any():
        return None
    indices, values = indices.gather(1, order), values.take_along_dim(order[None], 2)
    antenna_indices = torch.arange(antenna_count, device=signals.device)[:, None]
    times, earliest = ((indices // 2 * antenna_count + antenna_indices) * 2 + indices % 2).min(0)
    signs = torch.where((values * values.take_along_dim(earliest[None, None], 1)).sum(0) < 0, -1.0, 1.0)
    return CopyLayout(indices[:, times.argsort()], signs[:, times.argsort()])


def _is_orthogonal(layout: CopyLayout, signals: Tensor) -> bool:
    """Return whether the matched filter recovers each value of a codeword without interference from the others."""
    generator, difference = create_generator(0, signals.device), signals[1:9] - signals[0]
    gains = sample_normal((len(difference), 1, signals.shape[1], 2), generator)
    expected = difference[:, 0].flatten(1)[:, layout.indices[0]] * layout.signs[0] * gains.square().sum((2, 3))
    error = layout.combine(apply_channel(difference, gains, 0, generator), gains)[:, 0] - expected
    return bool(error.norm() < ORTHOGONALITY_TOLERANCE * expected.norm())


class SpaceTimeEqualizer(Equalizer):
    """Equalises the scalar equivalent of a link whose `antennas` follow `layout`.

    The equivalent's codeword is the first of those antennas' signal, reordered to start with the payload.
    """

    def __init__(self, codewords: Tensor, antennas: Tensor, layout: CopyLayout):
        self.antennas, self.layout, self.amplitude = antennas, layout, len(antennas) ** 0.5
        self.value_count, is_constant = layout.indices.shape[1], ~layout.build_mask(codewords.shape[2])
        self.constants = codewords[0].clone()  # [antennas, symbols, 2]
        self.constants[antennas] *= is_constant
        self.order = torch.cat([layout.indices[0], is_constant[0].flatten().nonzero()[:, 0]])
        self.inverse_order = self.order.argsort()
        self.signs = torch.cat([layout.signs[0], layout.signs.new_ones(len(self.order) - self.value_count)])
        self.mean_codeword = to_complex(codewords).mean(0)
        self.slot_variance = codewords.var(0).sum((0, 2))
        super().__init__(codewords, None)
        self.decoder_gains.zero_()
        self.decoder_gains[antennas[0], 0] = self.amplitude

    def to_antenna_signals(self, codewords: Tensor) -> Tensor:
        values = select_values(codewords[:, self.antennas[0]].flatten(1), self.order) * (self.amplitude * self.signs)
        return to_complex(values.view(len(values), 1, -1, 2))

    def equalize_with_csi(
        self, received: Tensor, gains: Tensor, noise_variances: Tensor, bob_gain_estimate: Tensor | None
    ) -> EqualizedBatch:
        norms = gains[:, :, self.antennas].square().sum((2, 3))[..., None].sqrt().clamp(min=1e-12)  # [B, eves, 1]
        variable_part = received - torch.view_as_real(to_complex(gains) @ to_complex(self.constants))
        payload = self.layout.combine(variable_part, gains[:, :, self.antennas]) / norms
        constants = norms * self.constants[self.antennas[0]].flatten()[self.order[self.value_count :]]
        scalar_received = torch.cat([payload, constants], 2).view(received.shape)
        scalar_gains = torch.stack([norms / self.amplitude, torch.zeros_like(norms)], 3)
        batch = super().equalize_with_csi(scalar_received, scalar_gains, noise_variances, None)
        return replace(batch, denoised=self._restore_order(batch.denoised), faded=self._restore_order(batch.faded))

    def list_blind_receivers(self) -> list[BlindReceiver]:
        """Return receivers that estimate the gains: from pilots, or from the payload of a link that has none."""

        def equalize(
            estimate: Callable[[Tensor, Tensor], Tensor], received: Tensor, variances: Tensor
        ) -> EqualizedBatch:
            return self.equalize_with_csi(received, estimate(received, variances), variances, None)

        return [partial(equalize, method) for method in (self._match_mean, self._match_second_moment)]

    def _restore_order(self, signal: Tensor) -> Tensor:
        return select_values(signal.flatten(1) * self.signs, self.inverse_order).view(signal.shape)

    def _match_mean(self, received: Tensor, noise_variances: Tensor) -> Tensor:
        """Return the linear MMSE estimate of the gains, which treats the variable part of the codeword as noise."""
        mean = self.mean_codeword
        weighted = mean.mH / (self.slot_variance + noise_variances[:, None])[..., None]  # [eves, symbols, antennas]
        filters = torch.linalg.solve(mean @ weighted + torch.eye(len(mean), device=mean.device), weighted, left=False)
        return torch.view_as_real(torch.einsum("bes,esa->bea", to_complex(received), filters).resolve_conj())

    def _match_second_moment(self, received: Tensor, noise_variances: Tensor) -> Tensor:
        """Return the gains for which the matched filter's output correlates best with the code.

        That output is linear in the gains, so their direction is an eigenvector. The received power gives their norm.
        """
        basis = torch.eye(2 * len(self.antennas), device=received.device).unflatten(1, (-1, 2))
        moment_root = self.moment_root[: self.value_count]
        features = torch.stack([self.layout.combine(received, axis) @ moment_root for axis in basis], 2)
        direction = torch.linalg.eigh(features @ features.mT).eigenvectors[..., -1]
        is_reversed = (direction * features[..., -1]).sum(2, keepdim=True) < 0  # the last feature is the mean's
        signal_power = (received.square().sum(3).mean(2) - noise_variances).clamp(
            min=MIN_SIGNAL_FRACTION * noise_variances
        )
        scale = (signal_power / self.stream_power).sqrt()[..., None] * self.amplitude
        gains = received.new_zeros(*received.shape[:2], len(self.constants), 2)
        gains[:, :, self.antennas] = (torch.where(is_reversed, -scale, scale) * direction).unflatten(2, (-1, 2))
        return gains
