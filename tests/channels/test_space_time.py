import math

import pytest
import torch
from channel_fixtures import PAYLOAD_LENGTH, SYMBOL_COUNT, sample_rayleigh_gains, transmit_gaussian_streams

from funnel.channels.blind_equalization import list_blind_receivers
from funnel.channels.equalization import Equalizer
from funnel.channels.ops import apply_channel, normalize_energy, sample_normal, to_complex
from funnel.channels.schemes import build_scheme
from funnel.channels.settings import LinkSettings, SchemeSettings
from funnel.channels.space_time_equalization import SpaceTimeEqualizer, fit_equalizer
from funnel.core.errors import InputError


def build_space_time_scheme(antenna_count, symbol_count=SYMBOL_COUNT, signal_share=None, **link_fields):
    scheme = SchemeSettings(kind="space_time", signal_share=signal_share)
    return build_scheme(LinkSettings(scheme=scheme, antennas=antenna_count, **link_fields), symbol_count)


def sample_streams(scheme, batch_size, generator):
    return normalize_energy(sample_normal((batch_size, 1, scheme.payload_length, 2), generator), scheme.payload_length)


def test_two_antennas_send_alamoutis_code(generator):
    scheme = build_space_time_scheme(2, symbol_count=2, bob_knows_channel=True)
    streams = sample_streams(scheme, 1, generator)
    first, second = to_complex(streams).flatten().tolist()
    expected = torch.tensor([[first, -second.conjugate()], [second, first.conjugate()]]) / math.sqrt(2)
    torch.testing.assert_close(to_complex(scheme.transmit(streams))[0], expected)


@pytest.mark.parametrize(("antenna_count", "rate"), [(2, 1), (3, 3 / 4), (4, 3 / 4), (6, 3 / 4)])
@pytest.mark.parametrize("signal_share", [1, 0.003])
def test_bob_gets_the_mmse_estimate_of_the_scalar_equivalent(antenna_count, rate, signal_share, generator):
    scheme = build_space_time_scheme(antenna_count, signal_share=signal_share)
    streams, gains = sample_streams(scheme, 64, generator), sample_rayleigh_gains(64, 1, generator, antenna_count)
    codewords = scheme.transmit(streams)
    assert scheme.payload_length == rate * PAYLOAD_LENGTH
    torch.testing.assert_close(codewords.square().sum((1, 2, 3)), torch.full((64,), float(SYMBOL_COUNT)))
    snr = signal_share / rate * gains[:, :, :4].square().sum(3, keepdim=True).mean(2, keepdim=True) / 0.01
    estimate = scheme.equalize(apply_channel(codewords, gains, 0, generator)[:, 0])
    torch.testing.assert_close(estimate, (streams * snr / (1 + snr))[:, 0], atol=1e-4, rtol=0)


def test_too_few_pilots_or_symbols_are_rejected():
    with pytest.raises(InputError, match=r"link\.scheme\.pilots: space_time needs 4"):
        build_scheme(LinkSettings(scheme=SchemeSettings(kind="space_time", pilots=3)), SYMBOL_COUNT)
    with pytest.raises(InputError, match="needs 12 symbols"):
        build_space_time_scheme(4, symbol_count=11)


@pytest.mark.parametrize(("antenna_count", "rate"), [(2, 1), (4, 3 / 4), (6, 3 / 4)])
@pytest.mark.parametrize("eve_count", [1, 3])
def test_eves_reach_the_mmse_of_the_scalar_equivalent(antenna_count, rate, eve_count, generator):
    scheme = build_space_time_scheme(antenna_count, bob_snr_db=100)
    streams, gains = (
        sample_streams(scheme, 4000, generator),
        sample_rayleigh_gains(4000, eve_count, generator, antenna_count),
    )
    codewords = scheme.transmit(streams)
    received = apply_channel(codewords, gains, 0.5, generator)
    batch = fit_equalizer(codewords, None).equalize_with_csi(received, gains, torch.full((eve_count,), 0.5), None)

    snr = gains[:, :, :4].square().sum(3).mean(2).sum(1) / rate / 0.5
    for estimate in (scheme.equalize(batch.denoised), batch.streams[:, 0, : scheme.payload_length]):
        mse = (estimate - streams[:, 0]).square().sum(2).mean().item()
        assert mse == pytest.approx((1 / (1 + snr)).mean().item(), rel=0.04)


@pytest.mark.parametrize("quantize", [torch.clone, torch.sign, torch.relu])
def test_code_is_detected_whatever_its_order_of_time_slots_and_antennas(quantize, generator):
    scheme = build_space_time_scheme(4)
    codewords = scheme.transmit(quantize(sample_streams(scheme, 256, generator)))
    shuffled = codewords.flip(1)[:, :, torch.randperm(SYMBOL_COUNT, generator=generator)]
    assert isinstance(fit_equalizer(shuffled, None), SpaceTimeEqualizer)


@pytest.mark.parametrize("antenna_count", [2, 3, 4])
def test_built_in_code_is_detected_if_the_encoder_repeats_or_omits_values(antenna_count, generator):
    scheme = build_space_time_scheme(antenna_count)
    streams = sample_streams(scheme, 64, generator).sign()[:, :, :1].repeat(1, 1, scheme.payload_length, 1)
    streams[:, :, -4:] = 0
    assert isinstance(fit_equalizer(scheme.transmit(streams), None), SpaceTimeEqualizer)


def test_links_without_an_orthogonal_code_get_the_general_equalizer(generator):
    _, codewords, _ = transmit_gaussian_streams("plain", 4, generator)
    for other in (codewords, codewords[:, :1].expand_as(codewords), torch.ones_like(codewords)):
        assert type(fit_equalizer(other, None)) is Equalizer


@pytest.mark.parametrize("antenna_count", [2, 4])
@pytest.mark.parametrize("has_pilots", [True, False])
def test_blind_eve_estimates_her_gains_with_or_without_pilots(antenna_count, has_pilots, generator):
    scheme = build_space_time_scheme(antenna_count, 264, 0.1, bob_knows_channel=not has_pilots)
    axes = sample_normal((12, 2 * scheme.payload_length), generator)
    streams = ((sample_normal((1000, 12), generator) + 1) @ axes).view(1000, 1, -1, 2)
    codewords, gains = scheme.transmit(streams), sample_rayleigh_gains(1000, 1, generator, antenna_count)
    received, variances = apply_channel(codewords, gains, 0.03, generator), torch.tensor([0.03])
    equalizer = fit_equalizer(codewords, None)
    expected = equalizer.equalize_with_csi(received, gains, variances, None).denoised
    errors = [
        (receiver(received, variances).denoised - expected).flatten(1).norm(dim=1).median()
        for receiver in list_blind_receivers(equalizer, 1)
    ]
    assert errors[0 if has_pilots else 1] < 0.15 * (expected - expected.mean(0)).flatten(1).norm(dim=1).median()
