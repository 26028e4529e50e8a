"""Random gains and codewords for the tests of `funnel.channels`."""

import torch

from funnel.channels.fading import Fading
from funnel.channels.ops import sample_normal
from funnel.channels.schemes import build_scheme
from funnel.channels.settings import ChannelSettings, LinkSettings, SchemeSettings
from funnel.models.device import CPU

SYMBOL_COUNT = 72
PAYLOAD_LENGTH = 64  # of a scheme with the default 8 pilots


def sample_rayleigh_gains(batch_size, receiver_count, generator, antenna_count=4):
    return Fading(ChannelSettings(), antenna_count, CPU).sample_gains(batch_size, receiver_count, generator)


def transmit_gaussian_streams(kind, antenna_count, generator, batch_size=256, **scheme_fields):
    """Transmit streams whose amplitudes range from 0.01 to 100. Return the scheme, the codewords and Bob's gains."""
    settings = LinkSettings(scheme=SchemeSettings(kind=kind, **scheme_fields), antennas=antenna_count)
    scheme = build_scheme(settings, SYMBOL_COUNT)
    bob_gains = sample_rayleigh_gains(batch_size, 1, generator, antenna_count)
    amplitudes = torch.logspace(-2, 2, batch_size).view(-1, 1, 1, 1)
    streams = amplitudes * sample_normal((batch_size, scheme.stream_count, scheme.payload_length, 2), generator)
    noise = sample_normal((batch_size, antenna_count, SYMBOL_COUNT, 2), generator)
    return scheme, scheme.transmit(streams, bob_gains[:, 0], noise), bob_gains
