"""The linear receiver that precedes an eavesdropper's networks.

It does not depend on the scheme. The first two moments of the codewords suffice to find the streams, denoise the
pilots and cancel artificial noise, on any link.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from funnel.channels.ops import to_complex
from funnel.channels.wiener import WienerFilter

MIN_STREAM_POWER_FRACTION = 1e-7
MIN_SIGNAL_FRACTION = 0.02  # of a blind receiver's power; a lower estimate is mostly sampling error


@dataclass(frozen=True)
class EqualizedBatch:
    """The equaliser's output. Whether `denoised` or `faded` suits Bob's decoder depends on how that was trained."""

    # [B, streams, symbols, 2]: estimates of the variable part of the codeword, at about unit scale. The last stream
    # is the first one, whitened along its principal axes.
    streams: Tensor
    denoised: Tensor  # [B, symbols, 2]: the MMSE estimate of what a channel without noise would deliver
    faded: Tensor  # [B, symbols, 2]: the signal with Eve's noise, scaled so that its variance is 1
    log_snr: Tensor  # [B]: log10(1 + SNR) of this reception, as Eve estimates it


# From `received`, `[B, eves, symbols, 2]`, and `noise_variances`, `[eves]`, for Eves who know no gains.
type BlindReceiver = Callable[[Tensor, Tensor], EqualizedBatch]


def build_beam_basis(bob_gain_estimate: Tensor) -> Tensor:
    """Return unitary matrices `[B, antennas, antennas]` whose first column is the beam for gains `[B, antennas, 2]`."""
    beam = to_complex(bob_gain_estimate).conj()
    beam = beam / beam.norm(dim=1, keepdim=True)
    identity = torch.eye(beam.shape[1], device=beam.device)
    phase = torch.exp(1j * beam[:, :1].angle())
    householder = beam + phase * identity[0]
    householder = (householder / householder.norm(dim=1, keepdim=True))[:, :, None]
    basis: Tensor = phase[:, :, None] * (2 * householder @ householder.mH - identity)
    return basis


class Equalizer:
    """Linear MMSE estimation of a codeword, fitted to a sample of `codewords`, `[B, antennas, symbols, 2]`.

    `bob_gain_estimate` is None unless the encoder takes it. If it does, the moments are relative to Alice's beam.
    """

    def __init__(self, codewords: Tensor, bob_gain_estimate: Tensor | None):
        self.has_beam = bob_gain_estimate is not None
        self.decoder_gains = codewords.new_zeros(codewords.shape[1], 2)  # those that an equalised signal has
        self.decoder_gains[0, 0] = codewords.shape[1] ** 0.5 if self.has_beam else 1
        if bob_gain_estimate is None:
            by_antenna = self.to_antenna_signals(codewords).transpose(0, 1).flatten(1)
            power, axes = torch.linalg.eigh(by_antenna @ by_antenna.mH)
            axes = axes[:, power >= MIN_STREAM_POWER_FRACTION * power.sum()].flip(1)
            self.fixed_basis = axes * torch.exp(-1j * axes[:1].angle())  # [antennas, streams], the strongest first
        samples = self.to_streams(codewords, bob_gain_estimate)
        self.mean = samples.mean(0)  # [streams, symbols]
        self.variance = torch.view_as_real(samples - self.mean).square().sum(3).mean(0)
        self.wiener_filter = WienerFilter(torch.view_as_real(samples[:, 0] - self.mean[0]))
        self.stream_power = (self.variance + self.mean.abs().square()).mean(1)  # [streams]

    @cached_property
    def moment_root(self) -> Tensor:
        """A square root of the first stream's second moment as a real vector. Its last column is the mean."""
        mean = torch.view_as_real(self.mean[0]).reshape(-1, 1)
        return torch.cat([self.wiener_filter.axes * self.wiener_filter.power[:-1].sqrt(), mean], 1)

    def to_antenna_signals(self, codewords: Tensor) -> Tensor:
        """Return the complex signals, `[B, antennas, symbols]`, of which the streams are linear combinations."""
        return to_complex(codewords)

    def _get_basis(self, bob_gain_estimate: Tensor | None) -> Tensor:
        return self.fixed_basis if bob_gain_estimate is None else build_beam_basis(bob_gain_estimate)

    def to_streams(self, codewords: Tensor, bob_gain_estimate: Tensor | None) -> Tensor:
        """Return `codewords` in the basis of the streams, as complex `[B, streams, symbols]`."""
        return self._get_basis(bob_gain_estimate).mH @ self.to_antenna_signals(codewords)

    def equalize_with_csi(
        self, received: Tensor, gains: Tensor, noise_variances: Tensor, bob_gain_estimate: Tensor | None
    ) -> EqualizedBatch:
        """Combine the signals of Eves who know every gain.

        `received` is `[B, eves, symbols, 2]`, `gains` is `[B, eves, antennas, 2]`, and `noise_variances` is `[eves]`.
        """
        h = to_complex(gains) @ self._get_basis(bob_gain_estimate)  # [B, eves, streams]
        stream_variance = self.variance.mean(1)
        h_double = h.to(torch.cdouble)  # the covariance is nearly singular at a high SNR
        covariance = (h_double * stream_variance) @ h_double.mH + noise_variances.diag()
        combiner = torch.linalg.solve_ex(covariance, h_double).result
        effective_gain = (h_double.conj() * combiner).sum(1).real  # [B, streams]
        # The noise and the interference from other streams, relative to `effective_gain`.
        residual_variance = (1 - stream_variance * effective_gain).clamp(min=1e-9).float()
        effective_gain, combiner, mean_signal = effective_gain.float(), combiner.cfloat(), h @ self.mean
        combined = torch.view_as_real(combiner.mH @ (to_complex(received) - mean_signal))

        # Shrinking each symbol by its own variance removes the noise from pilots.
        deviation = self.variance.sqrt()
        shrinkage = deviation / (self.variance * effective_gain[..., None] + residual_variance[..., None])
        streams = combined * shrinkage[..., None]
        estimate = self.mean + to_complex(streams * deviation[..., None])
        first_stream, whitened = self.wiener_filter(combined[:, 0], effective_gain[:, 0], residual_variance[:, 0])
        estimate[:, 0] = self.mean[0] + to_complex(first_stream)
        faded = torch.view_as_real(combiner[..., :1].mH @ mean_signal)[:, 0]
        faded = faded + combined[:, 0] * self.wiener_filter.payload_mask.view(-1, 2)

        if bob_gain_estimate is not None:  # Bob receives only the beam, so the other streams count as noise
            snr = self.stream_power[0] * effective_gain[:, 0] / residual_variance[:, 0]
            denoised = estimate[:, 0] * gains.shape[2] ** 0.5
            faded_noise_variance = effective_gain[:, 0] * residual_variance[:, 0]
        else:
            received_power = (h.abs().square() * self.stream_power).sum(2)
            snr = (received_power / noise_variances).sum(1)
            # Pass the estimate through the gains of the Eve with the highest SNR, at unit power and zero phase.
            best = torch.arange(len(h), device=h.device), (received_power / noise_variances).argmax(1)
            unit_gain = h[best] * torch.exp(-1j * h[best][:, :1].angle())
            unit_gain = unit_gain * (received_power[best][:, None] + 1e-20).rsqrt()
            denoised = (unit_gain[:, None] @ estimate)[:, 0] * self.stream_power.sum().sqrt()
            faded_noise_variance = combiner[..., 0].abs().square() @ noise_variances
        return EqualizedBatch(
            streams=torch.cat([streams, whitened[:, None]], 1),
            denoised=torch.view_as_real(denoised),
            faded=faded * (faded_noise_variance + 1e-20).rsqrt()[:, None, None],
            log_snr=(1 + snr).log10(),
        )
