import math

import pytest
import torch
from channel_fixtures import PAYLOAD_LENGTH, SYMBOL_COUNT, transmit_gaussian_streams

from funnel.channels.ops import apply_channel


@pytest.mark.parametrize(
    ("kind", "antenna_count", "signal_share"),
    [("plain", 1, None), ("plain", 7, None), ("pilots", 4, None), ("pilots", 2, 1e-4), ("artificial_noise", 3, None)],
)
def test_codeword_energy_equals_the_symbol_count(kind, antenna_count, signal_share, generator):
    _, codewords, _ = transmit_gaussian_streams(kind, antenna_count, generator, signal_share=signal_share)
    assert codewords.shape == (256, antenna_count, SYMBOL_COUNT, 2)
    torch.testing.assert_close(codewords.square().sum((1, 2, 3)), torch.full((256,), float(SYMBOL_COUNT)))


@pytest.mark.parametrize("signal_share", [1, 0.003])
def test_pilot_scheme_equalizes_bobs_gain(signal_share, generator):
    scheme, codewords, gains = transmit_gaussian_streams("pilots", 4, generator, signal_share=signal_share)
    payload = codewords[:, 0, :PAYLOAD_LENGTH]
    assert payload.square().sum(2).mean().item() == pytest.approx(signal_share)
    power = signal_share * gains[:, :, :1].square().sum(3, keepdim=True)[:, 0]
    expected = payload / math.sqrt(signal_share) * power / (power + 0.01)
    torch.testing.assert_close(scheme.equalize(apply_channel(codewords, gains, 0, generator)[:, 0]), expected)


def test_bob_receives_no_artificial_noise(generator):
    _, codewords, gains = transmit_gaussian_streams("artificial_noise", 4, generator, signal_share=0.03)
    received_power = apply_channel(codewords, gains, 0, generator).square().sum(3).mean((1, 2))
    torch.testing.assert_close(received_power, 0.03 * gains.square().sum((1, 2, 3)), rtol=1e-3, atol=0)
