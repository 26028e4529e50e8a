import math

import pytest
import torch
from channel_fixtures import PAYLOAD_LENGTH, sample_rayleigh_gains, transmit_gaussian_streams

from funnel.channels.blind_equalization import combine_principal_direction
from funnel.channels.equalization import Equalizer, build_beam_basis
from funnel.channels.ops import apply_channel, sample_normal, to_complex


def test_beam_basis_is_unitary_and_starts_with_the_beam(generator):
    gains = sample_normal((9, 4, 2), generator)
    basis, beam = build_beam_basis(gains), to_complex(gains).conj()
    torch.testing.assert_close(basis.mH @ basis, torch.eye(4, dtype=torch.cfloat).expand(9, 4, 4))
    torch.testing.assert_close(basis[..., 0], beam / beam.norm(dim=1, keepdim=True))


@pytest.mark.parametrize("eve_count", [1, 3])
def test_csi_equalizer_reaches_the_mmse_of_maximum_ratio_combining_and_denoises_pilots(eve_count, generator):
    _, codewords, _ = transmit_gaussian_streams("pilots", 4, generator, batch_size=2000)
    gains = sample_rayleigh_gains(2000, eve_count, generator)
    noise_variances = torch.tensor([0.3, 0.6, 0.9][:eve_count])
    received = apply_channel(codewords, gains, noise_variances[:, None, None], generator)
    equalized = Equalizer(codewords, None).equalize_with_csi(received, gains, noise_variances, None)

    snr = (gains[:, :, 0].square().sum(2) / noise_variances).sum(1)
    squared_error = (equalized.denoised - codewords[:, 0]).square().sum(2)
    assert squared_error[:, :PAYLOAD_LENGTH].mean().item() == pytest.approx((1 / (1 + snr)).mean().item(), rel=0.03)
    assert squared_error[:, PAYLOAD_LENGTH:].max() < 1e-6
    residual_noise = equalized.faded - snr.sqrt()[:, None, None] * codewords[:, 0]
    assert residual_noise[:, :PAYLOAD_LENGTH].square().sum(2).mean().item() == pytest.approx(1, rel=0.02)
    assert residual_noise[:, PAYLOAD_LENGTH:].abs().max() < 1e-3
    torch.testing.assert_close(equalized.log_snr, (1 + snr).log10(), atol=1e-3, rtol=0)


def test_equalizer_removes_noise_from_directions_without_signal_power(generator):
    """Four of 128 real directions have all the power, so the SNR of each is 32 times the mean SNR of 0 dB."""
    axes = torch.linalg.qr(sample_normal((128, 4), generator)).Q
    codewords = (4 * sample_normal((4000, 4), generator) @ axes.T).view(4000, 1, 64, 2)
    gains = torch.tensor([1.0, 0]).expand(4000, 1, 1, 2)
    received = apply_channel(codewords, gains, 1, generator)
    equalized = Equalizer(codewords, None).equalize_with_csi(received, gains, torch.ones(1), None)
    assert (equalized.denoised - codewords[:, 0]).square().sum(2).mean().item() == pytest.approx(1 / 33, rel=0.05)
    assert (equalized.streams[:, -1].flatten(1) @ axes).var().item() == pytest.approx(32 / 33, rel=0.05)


def test_colluding_eves_cancel_artificial_noise_like_the_closed_form_mmse_filter(generator):
    scheme, codewords, bob_gains = transmit_gaussian_streams(
        "artificial_noise", 4, generator, batch_size=2000, signal_share=0.1
    )
    gain_estimate, gains = bob_gains[:, 0], sample_rayleigh_gains(2000, 3, generator)
    received = apply_channel(codewords, gains, 0.03, generator)
    equalizer = Equalizer(codewords, gain_estimate)
    equalized = equalizer.equalize_with_csi(received, gains, torch.full((3,), 0.03), gain_estimate)

    h, stream_gain = to_complex(gains), to_complex(scheme.compute_stream_gain(gains, gain_estimate))[..., None]
    interference = 0.3 * (h @ h.mH - stream_gain @ stream_gain.mH / 0.1) + 0.03 * torch.eye(3)
    sinr = (stream_gain.mH @ torch.linalg.solve(interference, stream_gain)).real.flatten()
    torch.testing.assert_close(equalized.log_snr, (1 + sinr).log10(), atol=0.02, rtol=0)
    payload = (build_beam_basis(gain_estimate).mH @ to_complex(codewords))[:, 0, :PAYLOAD_LENGTH] / math.sqrt(0.1)
    mse = (to_complex(equalized.denoised)[:, :PAYLOAD_LENGTH] / (2 * math.sqrt(0.1)) - payload).abs().square().mean()
    assert mse.item() == pytest.approx((1 / (1 + sinr)).mean().item(), rel=0.05)


def test_blind_equalizer_recovers_the_phase_from_pilots_and_improves_with_more_eves(generator):
    _, codewords, _ = transmit_gaussian_streams("pilots", 4, generator, batch_size=1000)
    gains, equalizer = sample_rayleigh_gains(1000, 3, generator), Equalizer(codewords, None)
    received, mse_by_eve_count = apply_channel(codewords, gains, 0.03, generator), {}
    for eve_count in (1, 3):
        aligned = combine_principal_direction(
            equalizer, received[:, :eve_count], torch.full((eve_count,), 0.03)
        ).streams[:, 0]
        mse_by_eve_count[eve_count] = (aligned - codewords[:, 0])[:, :PAYLOAD_LENGTH].square().sum(2).mean()
    assert mse_by_eve_count[3] < mse_by_eve_count[1] / 3 < 0.05


def test_blind_equalizer_approximates_the_csi_equalizer_if_pilots_are_strong(generator):
    _, codewords, _ = transmit_gaussian_streams("pilots", 4, generator, batch_size=1000, signal_share=0.01)
    gains, equalizer = sample_rayleigh_gains(1000, 1, generator), Equalizer(codewords, None)
    received, noise_variances = apply_channel(codewords, gains, 0.003, generator), torch.tensor([0.003])
    blind = combine_principal_direction(equalizer, received, noise_variances)
    with_csi = equalizer.equalize_with_csi(received, gains, noise_variances, None)
    assert (blind.streams[:, [0, 2]] - with_csi.streams).norm() < 0.1 * with_csi.streams.norm()
