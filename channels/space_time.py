"""Orthogonal space-time block codes, which give a stream the diversity of several antennas without any feedback."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from funnel.channels.ops import (
    compute_noise_variance,
    conjugate,
    measure_power,
    multiply_complex,
    normalize_energy,
    select_values,
)
from funnel.channels.schemes import Scheme
from funnel.channels.settings import LinkSettings
from funnel.core.errors import InputError

# A row is a time slot, and a column is an antenna. An entry is a symbol of the block, from 1; * conjugates it.
ALAMOUTI_DESIGN = ("1 2", "-2* 1*")
RATE_3_4_DESIGN = ("1 2 3 0", "-2* 1* 0 3", "-3* 0 1* -2", "0 -3* 2* 1")  # Tirkkonen and Hottinen (2002)
MAX_ANTENNAS = 4


class CopyLayout(nn.Module):
    """Each antenna sends a signed copy of each real value of a payload.

    `indices` and `signs` are `[antennas, values]`. An index refers to the antenna's flattened `[symbols, 2]`.
    """

    def __init__(self, indices: Tensor, signs: Tensor):
        super().__init__()
        self.indices, self.signs = nn.Buffer(indices, persistent=False), nn.Buffer(signs, persistent=False)
        direction = 1 - 2 * (indices % 2)  # to the other part of the same symbol
        self.term_indices = nn.Buffer(torch.stack([indices, indices + direction], 1).flatten(0, 1), persistent=False)
        self.is_negated = nn.Buffer(torch.stack([signs, signs * direction], 1).flatten(0, 1) < 0, persistent=False)

    def build_mask(self, symbol_count: int) -> Tensor:
        """Return which entries of `[antennas, symbol_count, 2]` hold a copy."""
        return self.scatter(self.signs.new_ones(1, 1, self.signs.shape[1]), symbol_count)[0] != 0

    def scatter(self, values: Tensor, symbol_count: int) -> Tensor:
        """Return the signals `[B, antennas, symbol_count, 2]` for `values`, `[B, 1, values]`. Other entries are 0."""
        copies = values * self.signs
        signals = copies.new_zeros(*copies.shape[:2], 2 * symbol_count)
        return torch.unflatten(signals.scatter(2, self.indices.expand_as(copies), copies), 2, (-1, 2))

    def combine(self, received: Tensor, gains: Tensor) -> Tensor:
        """Return the matched filter's output `[..., values]`, which for an orthogonal code is ‖h‖² times the values.

        `received` is `[..., symbols, 2]`, and `gains` is `[..., antennas, 2]`.
        """
        # A real part of conj(h) y is hᵣ yᵣ + hᵢ yᵢ, and an imaginary part is hᵣ yᵢ − hᵢ yᵣ.
        values = received.flatten(-2)
        terms = select_values(torch.cat([values, -values], -1), self.term_indices + values.shape[-1] * self.is_negated)
        return (gains.flatten(-2).unsqueeze(-2) @ terms).squeeze(-2)


def get_design(antenna_count: int) -> tuple[str, ...]:
    return ALAMOUTI_DESIGN if antenna_count == 2 else RATE_3_4_DESIGN


def build_layout(antenna_count: int, slot_count: int) -> CopyLayout:
    """Return the layout of as many blocks as fit `slot_count`, for two to four antennas."""
    design = get_design(antenna_count)
    symbols_per_block = len(design[0].replace("0", "").split())
    indices, signs = torch.zeros(2, antenna_count, 1, symbols_per_block, 2, dtype=torch.long)
    for slot, row in enumerate(design):
        for antenna, entry in enumerate(row.split()[:antenna_count]):
            if number := int(entry.rstrip("*")):
                position, sign = (antenna, 0, abs(number) - 1), number // abs(number)
                indices[position] = torch.tensor([2 * slot, 2 * slot + 1])
                signs[position] = torch.tensor([sign, -sign if entry.endswith("*") else sign])
    indices = indices + 2 * len(design) * torch.arange(slot_count // len(design))[:, None, None]
    return CopyLayout(indices.flatten(1), signs.expand_as(indices).flatten(1).float())


class SpaceTimeScheme(Scheme):
    """Sends one stream with Alamouti's code on two antennas, or with the rate-3/4 code on three or four.

    Each antenna then sends orthogonal pilots, which get the power that `signal_share` leaves.
    """

    def __init__(self, settings: LinkSettings, symbol_count: int):
        super().__init__(settings, symbol_count)
        self.antenna_count, pilot_count = min(settings.antennas, MAX_ANTENNAS), settings.pilot_count
        self.data_length = symbol_count - pilot_count
        if self.data_length < (block_length := len(get_design(self.antenna_count))):
            raise InputError(f"link.bandwidth_ratio: space_time needs {block_length + pilot_count} symbols per image")
        if 0 < pilot_count < self.antenna_count:
            raise InputError(f"link.scheme.pilots: space_time needs {self.antenna_count}, one for each antenna")
        self.layout = build_layout(self.antenna_count, self.data_length)
        self.payload_length = self.layout.indices.shape[1] // 2
        payload_energy = self.signal_share * self.data_length
        self.copy_amplitude = math.sqrt(payload_energy / (self.antenna_count * self.payload_length))
        self.antenna_pilot_energy = (symbol_count - payload_energy) / self.antenna_count
        # Rows of a discrete Fourier transform are orthogonal for any number of pilots.
        angles = 2 * math.pi * torch.outer(torch.arange(self.antenna_count), torch.arange(pilot_count) / pilot_count)
        pilots = math.sqrt(self.antenna_pilot_energy / max(1, pilot_count)) * torch.stack(
            [angles.cos(), angles.sin()], 2
        )
        self.pilots = nn.Buffer(pilots, persistent=False)

    @property
    def stream_count(self) -> int:
        return 1

    def transmit(self, streams: Tensor, *side_inputs: Tensor) -> Tensor:
        values = self.copy_amplitude * normalize_energy(streams, self.payload_length).flatten(2)
        signals = self.layout.scatter(values, self.symbol_count) + F.pad(self.pilots, (0, 0, self.data_length, 0))
        return F.pad(signals, (0, 0, 0, 0, 0, self.settings.antennas - self.antenna_count))

    def equalize(self, received: Tensor) -> Tensor:
        correlations = multiply_complex(received[:, None, self.data_length :], conjugate(self.pilots)).sum(2)
        return self.equalize_with_gains(received, correlations / self.antenna_pilot_energy)

    def equalize_with_gains(self, received: Tensor, bob_gains: Tensor) -> Tensor:
        gains = self.copy_amplitude * bob_gains[:, : self.antenna_count]
        power = gains.square().sum((1, 2), keepdim=True) + compute_noise_variance(self.settings.bob_snr_db)
        return self.layout.combine(received, gains / power).view(-1, self.payload_length, 2)

    def apply_matched_filter(self, received: Tensor, gains: Tensor, bob_gain_estimate: Tensor) -> Tensor:
        scale = self.copy_amplitude / measure_power(received)
        values = self.layout.combine(received, scale * gains[:, :, : self.antenna_count])
        return F.pad(values.unflatten(2, (-1, 2)), (0, 0, 0, self.symbol_count - self.payload_length))
