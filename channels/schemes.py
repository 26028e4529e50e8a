"""Transmission schemes. To add one, subclass `Scheme` and name it in `SCHEME_TRAITS` and `SchemeSettings.kind`."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from funnel.channels.ops import compute_noise_variance, conjugate, measure_power, multiply_complex, normalize_energy
from funnel.channels.settings import LinkSettings
from funnel.core.imports import instantiate_class


class Scheme(nn.Module, ABC):
    """Maps the encoder's output to the antennas, and Bob's received signal to the decoder's input."""

    def __init__(self, settings: LinkSettings, symbol_count: int):
        super().__init__()
        self.settings = settings
        self.symbol_count = symbol_count
        self.payload_length = symbol_count - settings.pilot_count
        self.encoder_inputs = settings.scheme.traits.encoder_inputs
        self.signal_share = settings.scheme.effective_signal_share

    @property
    @abstractmethod
    def stream_count(self) -> int:
        """The number of streams that the encoder produces."""

    @abstractmethod
    def transmit(self, streams: Tensor, *side_inputs: Tensor) -> Tensor:
        """Return codewords `[B, antennas, symbols, 2]`, each with an energy of `symbol_count`.

        `streams` is `[B, streams, payload, 2]`. `side_inputs` are the `encoder_inputs` after the images.
        """

    @abstractmethod
    def equalize(self, received: Tensor) -> Tensor:
        """Return the decoder's input `[B, payload, 2]` for Bob's signal `received`, `[B, symbols, 2]`."""

    def equalize_with_gains(self, received: Tensor, bob_gains: Tensor) -> Tensor:
        """Return the decoder's input if Bob knows `bob_gains`, `[B, antennas, 2]`."""
        return self.remove_gain(received, self.compute_stream_gain(bob_gains[:, None], bob_gains))

    def remove_gain(self, received: Tensor, gain: Tensor) -> Tensor:
        """Return the MMSE estimate of the payload, given the stream's `gain`, `[B, 1, 2]`."""
        power = gain.square().sum(2, keepdim=True) + compute_noise_variance(self.settings.bob_snr_db)
        return multiply_complex(received[:, : self.payload_length], conjugate(gain) / power)

    def apply_matched_filter(self, received: Tensor, gains: Tensor, bob_gain_estimate: Tensor) -> Tensor:
        """Return the input of training adversaries who know `gains`. It has the shape of `received`.

        `received` is `[B, receivers, symbols, 2]`, and `gains` is `[B, receivers, antennas, 2]`.
        """
        power = measure_power(received)
        return multiply_complex(
            received, conjugate(self.compute_stream_gain(gains, bob_gain_estimate))[:, :, None] / power
        )

    def compute_stream_gain(self, gains: Tensor, bob_gain_estimate: Tensor) -> Tensor:
        """Return the first stream's gain, `[B, receivers, 2]`, given `gains`, `[B, receivers, antennas, 2]`."""
        return math.sqrt(self.signal_share) * gains[:, :, 0]


def build_scheme(settings: LinkSettings, symbol_count: int) -> Scheme:
    name, args = settings.scheme.traits.entry_point, settings.scheme.args
    return instantiate_class(name, Scheme, settings, symbol_count, **args)  # type: ignore[type-abstract]


class PlainScheme(Scheme):
    """The papers' scheme: each antenna sends its own stream, and the decoder must compensate for the fading."""

    @property
    def stream_count(self) -> int:
        return self.settings.antennas

    def transmit(self, streams: Tensor, *side_inputs: Tensor) -> Tensor:
        return normalize_energy(streams, self.symbol_count)

    def equalize(self, received: Tensor) -> Tensor:
        return received


class PilotScheme(Scheme):
    """Sends one stream on the first antenna, followed by pilots from which Bob estimates his gain.

    The pilots get the power that `signal_share` leaves. A lower share lowers both receivers' SNR, and Bob's advantage
    of a few dB is worth more at a low SNR.
    """

    @property
    def stream_count(self) -> int:
        return 1

    @property
    def pilot_amplitude(self) -> float:
        """The amplitude of a pilot, relative to a payload of unit power."""
        return math.sqrt((self.symbol_count / self.signal_share - self.payload_length) / self.settings.scheme.pilots)

    def build_frame(self, streams: Tensor) -> Tensor:
        """Return the payload at a power of `signal_share`, followed by the pilots, `[B, 1, symbols, 2]`."""
        pilots = torch.full_like(streams[:, :, :1, :1], self.pilot_amplitude)
        pilots = F.pad(pilots.expand(-1, -1, self.settings.pilot_count, -1), (0, 1))
        return math.sqrt(self.signal_share) * torch.cat([normalize_energy(streams, self.payload_length), pilots], 2)

    def transmit(self, streams: Tensor, *side_inputs: Tensor) -> Tensor:
        return F.pad(self.build_frame(streams), (0, 0, 0, 0, 0, self.settings.antennas - 1))

    def estimate_gain(self, received: Tensor) -> Tensor:
        """Return Bob's estimate of the stream's gain, `[B, 1, 2]`."""
        return received[:, self.payload_length :].mean(1, keepdim=True) / self.pilot_amplitude

    def equalize(self, received: Tensor) -> Tensor:
        return self.remove_gain(received, self.estimate_gain(received))


class ArtificialNoiseScheme(PilotScheme):
    """Beamforms the stream at Bob, and sends noise in the null space of his channel (Goel and Negi, 2008)."""

    @property
    def pilot_amplitude(self) -> float:
        return 1.0

    @staticmethod
    def compute_beam(bob_gain_estimate: Tensor) -> Tensor:
        """Return the unit beamforming vector, `[B, antennas, 1, 2]`."""
        return normalize_energy(conjugate(bob_gain_estimate)[:, :, None], 1)

    def transmit(self, streams: Tensor, *side_inputs: Tensor) -> Tensor:
        bob_gain_estimate, noise = side_inputs
        beam = self.compute_beam(bob_gain_estimate)
        noise_along_beam = multiply_complex(multiply_complex(noise, conjugate(beam)).sum(1, keepdim=True), beam)
        null_space_noise = normalize_energy(noise - noise_along_beam, self.symbol_count)
        return multiply_complex(self.build_frame(streams), beam) + math.sqrt(1 - self.signal_share) * null_space_noise

    def estimate_gain(self, received: Tensor) -> Tensor:
        """Return a real gain: beamforming cancels the phase more exactly than the weak pilots can measure it."""
        return F.pad(super().estimate_gain(received)[..., :1], (0, 1))

    def compute_stream_gain(self, gains: Tensor, bob_gain_estimate: Tensor) -> Tensor:
        beam = self.compute_beam(bob_gain_estimate).transpose(1, 2)
        return math.sqrt(self.signal_share) * multiply_complex(gains, beam).sum(2)
