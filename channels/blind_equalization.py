"""Linear receivers for eavesdroppers who know no gains.

No single one suits every link. The strongest direction of what colluders receive is the signal on a link with one
stream, but it is the noise on a link with artificial noise. An audit therefore tries each, and keeps the best.
"""

from functools import partial

import torch
from torch import Tensor

from funnel.channels.equalization import MIN_SIGNAL_FRACTION, BlindReceiver, EqualizedBatch, Equalizer
from funnel.channels.ops import to_complex
from funnel.channels.space_time_equalization import SpaceTimeEqualizer


def list_blind_receivers(equalizer: Equalizer, eve_count: int) -> list[BlindReceiver]:
    """Return the receivers that can suit `eve_count` colluders on `equalizer`'s link. All return the same streams."""
    if isinstance(equalizer, SpaceTimeEqualizer):
        return equalizer.list_blind_receivers()
    # Interference from the other streams occupies the strongest directions, and leaves this many clear.
    interference_free_count = max(1, eve_count - (len(equalizer.stream_power) - 1))
    return [
        partial(combine_principal_direction, equalizer),
        *(partial(combine_by_correlation, equalizer, count) for count in sorted({interference_free_count, eve_count})),
    ]


def combine_principal_direction(equalizer: Equalizer, received: Tensor, noise_variances: Tensor) -> EqualizedBatch:
    """Combine along the strongest direction of `received`, and take the phase from the mean codeword."""
    mean, variance = equalizer.mean[0], equalizer.variance[0]
    signal = to_complex(received) * noise_variances.rsqrt()[:, None]
    if len(noise_variances) > 1:
        direction = torch.linalg.eigh(signal @ signal.mH).eigenvectors[..., -1:]
        signal = (direction * torch.exp(-1j * direction[:, :1].angle())).mH @ signal
    power = signal.abs().square().mean((1, 2))
    faded, signal = torch.view_as_real(signal[:, 0]), signal[:, 0] * (1 / noise_variances).sum().rsqrt()
    template = mean / (variance + noise_variances.min())
    aligned = signal * torch.exp(-1j * (signal @ template.conj()).angle())[:, None]
    aligned = aligned / aligned.abs().square().mean(1, keepdim=True).sqrt() - mean
    _, whitened = equalizer.wiener_filter(torch.view_as_real(aligned), torch.ones_like(power), 1 / power)
    # Without this weighting by each symbol's variance, strong pilots would mask a weak payload.
    aligned = aligned * variance.sqrt() / (variance + 1 / power[:, None])
    streams = torch.stack([aligned, signal * (1 + noise_variances.min()).rsqrt(), to_complex(whitened)], 1)
    return EqualizedBatch(torch.view_as_real(streams), torch.view_as_real(signal), faded, (1 + power).log10())


def combine_by_correlation(
    equalizer: Equalizer, direction_count: int, received: Tensor, noise_variances: Tensor
) -> EqualizedBatch:
    """Whiten the `direction_count` weakest directions of `received`, and maximise their correlation with the code.

    The correlation of a signal z is zᵀKz, where K is the second moment of the first stream as a real vector. That is
    the likelihood ratio at a low SNR, so its maximum cancels interference and finds the phase.
    """
    wiener_filter, stream_power = equalizer.wiener_filter, equalizer.stream_power[0]
    mean, moment_root = torch.view_as_real(equalizer.mean[0]), equalizer.moment_root

    signal = (to_complex(received) * noise_variances.rsqrt()[:, None]).to(torch.cdouble)
    powers, directions = torch.linalg.eigh(signal @ signal.mH / signal.shape[2])
    powers, directions = powers[:, :direction_count].clamp(min=1e-6), directions[..., :direction_count]
    whitened = ((directions.mH @ signal) * powers.rsqrt()[..., None]).cfloat()
    basis = torch.view_as_real(torch.cat([whitened, 1j * whitened], 1)).flatten(2)  # a complex weight is two real ones
    features = basis @ moment_root
    correlations, weight_vectors = torch.linalg.eigh(features @ features.mT)
    weights = weight_vectors[..., -1]
    combined = (weights[:, None] @ basis)[:, 0]
    combined = torch.where(combined @ mean.reshape(-1, 1) < 0, -combined, combined).unflatten(1, (-1, 2))

    # The correlation is linear in the fraction of the combined power that is signal. Thermal noise limits it too.
    noise_correlation = moment_root.square().sum() / 2
    signal_correlation = (moment_root.T @ moment_root).square().sum() / stream_power
    signal_fraction = (correlations[:, -1] - noise_correlation) / (signal_correlation - noise_correlation).clamp(
        min=1e-20
    )
    thermal_fraction = (weights.square() / powers.repeat(1, 2).float()).sum(1)
    signal_fraction = signal_fraction.minimum(1 - thermal_fraction).clamp(MIN_SIGNAL_FRACTION, 1 - 1e-6)
    noise_variance = stream_power * (1 - signal_fraction) / signal_fraction

    centered = combined * (stream_power / signal_fraction).sqrt()[:, None, None] - mean
    estimate, whitened_estimate = wiener_filter(centered, torch.ones_like(noise_variance), noise_variance)
    variance = equalizer.variance[0]
    shrunk = centered * (variance.sqrt() / (variance + noise_variance[:, None]))[..., None]
    unaligned = combine_principal_direction(equalizer, received, noise_variances).streams[:, 1]
    bob_gain = len(equalizer.stream_power) ** 0.5 if equalizer.has_beam else 1
    return EqualizedBatch(
        streams=torch.stack([shrunk, unaligned, whitened_estimate], 1),
        denoised=(mean + estimate) * bob_gain,
        faded=(mean + centered * wiener_filter.payload_mask.view(-1, 2)) * noise_variance.rsqrt()[:, None, None],
        log_snr=-(1 - signal_fraction).log10(),
    )
