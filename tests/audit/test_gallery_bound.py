"""The likelihood of the gallery bound, and the links for which it is unknown."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from funnel.audit.eavesdropper import EavesdropperChannel
from funnel.audit.gallery_bound import Gallery, compute_upper_bounds, infer_signal_model
from funnel.audit.settings import WiretapChannel
from funnel.channels.ops import to_complex
from funnel.channels.schemes import build_scheme
from funnel.channels.settings import ChannelSettings, LinkSettings, SchemeSettings
from funnel.core.seeding import create_generator
from funnel.data.dataset import Dataset, Secret, Split
from funnel.models.device import CPU
from funnel.models.link import Encoder, Link

IMAGE_SHAPE, SYMBOL_COUNT = (1, 12, 12), 72


def make_dataset(image_count=100):
    rng = np.random.default_rng(0)
    splits = [
        Split(
            rng.integers(256, size=(image_count, *IMAGE_SHAPE), dtype=np.uint8),
            np.arange(image_count)[:, None] % 2,
            np.arange(image_count) + index * image_count,
        )
        for index in range(4)
    ]
    return Dataset(*splits, (Secret("label", ("a", "b")),), "", Path())


def make_link(kind, signal_share=None):
    """Return a link whose encoder is a random linear map."""
    settings = LinkSettings(scheme=SchemeSettings(kind=kind, signal_share=signal_share))
    scheme = build_scheme(settings, SYMBOL_COUNT)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(144, 2 * scheme.stream_count * scheme.payload_length))
    return Link(
        encoder=Encoder(network, scheme).requires_grad_(False),
        decoder=lambda received: torch.zeros(len(received), *IMAGE_SHAPE),
        image_shape=IMAGE_SHAPE,
        antenna_count=4,
        symbol_count=SYMBOL_COUNT,
        encoder_inputs=settings.scheme.traits.encoder_inputs,
    )


def make_eavesdropper(link, dataset, snrs_db=(0.0, -3.0)):
    wiretap = WiretapChannel(ChannelSettings(), snrs_db, knows_channel=True)
    return EavesdropperChannel(link, wiretap.channel, wiretap, dataset.train, create_generator(0, CPU))


@pytest.mark.parametrize(("kind", "signal_share"), [("plain", None), ("pilots", 0.01), ("artificial_noise", 0.1)])
def test_log_likelihoods_match_the_multivariate_normal_density(kind, signal_share):
    link, dataset, generator = make_link(kind, signal_share), make_dataset(), create_generator(1, CPU)
    eavesdropper, images = make_eavesdropper(link, dataset), torch.tensor(dataset.test.images) / 255
    model = infer_signal_model(eavesdropper, dataset.test, generator)
    reception = eavesdropper.transmit(images[:1], generator)
    actual = Gallery.encode(eavesdropper, model, dataset.test, generator).compute_log_likelihoods(reception)[0]

    gains, covariance = to_complex(reception.gains)[0], eavesdropper.noise_variances.diag().cfloat()
    side_inputs = ()
    if kind == "artificial_noise":
        side_inputs = reception.beam_estimate.expand(len(images), -1, -1), torch.zeros(len(images), 4, SYMBOL_COUNT, 2)
        beam = to_complex(reception.beam_estimate).mH / reception.beam_estimate.norm()
        covariance = covariance + (1 - signal_share) / 3 * gains @ (torch.eye(4) - beam @ beam.mH) @ gains.mH
    errors = to_complex(reception.received) - gains @ to_complex(link.encoder(images, *side_inputs))
    expected = -(errors.conj() * torch.linalg.solve(covariance, errors)).sum((1, 2)).real
    torch.testing.assert_close((actual - actual[0]).float(), expected - expected[0], atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize(("snr_db", "expected_bits"), [(-60, 0), (100, 1)])
def test_bound_spans_from_zero_to_the_entropy(snr_db, expected_bits):
    dataset = make_dataset()
    eavesdropper = make_eavesdropper(make_link("pilots"), dataset, (snr_db,))
    bound = compute_upper_bounds([eavesdropper], dataset, 500, 0)[0]["label"]
    assert (bound.bits, bound.best_tenth_bits) == pytest.approx((expected_bits,) * 2, abs=0.01)
    assert bound.accuracy == pytest.approx((1 + expected_bits) / 2, abs=0.02)


@pytest.mark.parametrize(
    ("kind", "wrap_encoder"),
    [
        ("pilots", lambda encode: lambda images: encode(images + 0.1 * torch.randn_like(images))),
        ("pilots", lambda encode: lambda images: encode(images - images.mean(0))),
        ("artificial_noise", lambda encode: lambda images, gains, noise: encode(images, gains, noise.sign())),
        (
            "artificial_noise",
            lambda encode: lambda images, gains, noise: encode(images, gains, noise * 0 + images.mean()),
        ),
        (
            "artificial_noise",
            lambda encode: lambda images, gains, noise: encode(images + noise[:, :1, :1, :1], gains, noise),
        ),
    ],
    ids=["hidden noise", "batch statistics", "binary noise", "noise that is no noise", "noise in the signal"],
)
def test_link_with_an_unknown_likelihood_gets_no_bound(kind, wrap_encoder):
    link, dataset = make_link(kind), make_dataset()
    eavesdropper = make_eavesdropper(replace(link, encoder=wrap_encoder(link.encoder)), dataset)
    assert compute_upper_bounds([eavesdropper], dataset, 100, 0) == [{}]


def test_eves_who_observe_all_of_the_artificial_noise_get_no_bound():
    dataset = make_dataset()
    eavesdropper = make_eavesdropper(make_link("artificial_noise"), dataset, (35.0,) * 3)
    assert compute_upper_bounds([eavesdropper], dataset, 100, 0) == [{}]


@pytest.mark.parametrize("kind", ["pilots", "artificial_noise"])
def test_bounds_from_a_shared_gallery_match_separate_ones(kind):
    link, dataset = make_link(kind), make_dataset()
    eavesdroppers = [make_eavesdropper(link, dataset, (snr_db,)) for snr_db in (-25.0, -15.0)]
    shared = [bounds["label"].bits for bounds in compute_upper_bounds(eavesdroppers, dataset, 4000, 0)]
    separate = [compute_upper_bounds([other], dataset, 4000, 0)[0]["label"].bits for other in eavesdroppers]
    assert shared == pytest.approx(separate, abs=0.03)
    assert shared[0] < shared[1]
