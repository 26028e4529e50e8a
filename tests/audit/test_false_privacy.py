"""Links that leak, on inputs for which a naive audit reports that they do not."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from audit_fixtures import audit_link
from torch import nn

from funnel.audit.classifier import ClassifierTrainer
from funnel.audit.eavesdropper import EavesdropperChannel
from funnel.audit.settings import AttackerSettings, AuditSettings, WiretapChannel
from funnel.channels.ops import to_complex
from funnel.channels.schemes import build_scheme
from funnel.channels.settings import ChannelSettings, LinkSettings, SchemeSettings
from funnel.data.dataset import Split
from funnel.data.loader import load_dataset
from funnel.data.settings import DataSettings
from funnel.models.device import CPU
from funnel.models.link import Encoder, Link
from funnel.training.settings import TrainingSettings, TrialConfig
from funnel.training.task import run_task
from funnel.training.trainer import Trainer

DENSE_AUDIT = AuditSettings(attackers=(AttackerSettings(kind="dense"),), steps=200)


class PixelEncoder(nn.Module):
    """Repeats or truncates the pixels, less their typical value, to fill the streams."""

    def __init__(self, value_count):
        super().__init__()
        self.value_count = value_count

    def forward(self, images):
        pixels = torch.nn.functional.avg_pool2d(images, 2).flatten(1) - 0.1
        return pixels.repeat(1, 4)[:, : self.value_count]


def make_pixel_link(image_shape, kind="pilots", signal_share=None):
    settings = LinkSettings(scheme=SchemeSettings(kind=kind, signal_share=signal_share), antennas=2)
    scheme = build_scheme(settings, 104)
    return Link(
        encoder=Encoder(PixelEncoder(2 * scheme.stream_count * scheme.payload_length), scheme),
        decoder=lambda received: torch.zeros(len(received), *image_shape),
        image_shape=image_shape,
        antenna_count=2,
        symbol_count=104,
        encoder_inputs=settings.scheme.traits.encoder_inputs,
    )


def measure_leakage(link, dataset, snrs_db, knows_channel=True, settings=DENSE_AUDIT):
    wiretap = WiretapChannel(ChannelSettings(), snrs_db, knows_channel)
    return audit_link(link, dataset, wiretap, settings, run_task(ClassifierTrainer(dataset, 0, 8, CPU)))


@cache
def get_digit_arrays():
    """Return the images and the digits of the training split and of the test split."""
    dataset = load_dataset(DataSettings(secret="digit"))
    return [(np.array(split.images), split.labels[:, 0]) for split in (dataset.train, dataset.test)]


def load_arrays(path, **arrays):
    np.savez(path, **arrays)
    return load_dataset(DataSettings(source=str(path)))


def test_blind_colluders_cancel_artificial_noise(digits):
    scheme = SchemeSettings(kind="artificial_noise", signal_share=0.003)
    config = TrialConfig(link=LinkSettings(scheme=scheme), training=TrainingSettings(steps=300, w=0, alpha=1))
    link = run_task(Trainer(config, digits, CPU)).link
    assert measure_leakage(link, digits, (15,) * 4, knows_channel=False).leakage_bits >= 0.89


def test_repeated_training_images_do_not_hide_the_leakage(tmp_path):
    (images, labels), (test_images, test_labels) = get_digit_arrays()
    images, labels, test = images[:400], labels[:400] % 2, {"x_test": test_images, "y_test": test_labels % 2}
    unique = load_arrays(tmp_path / "unique.npz", x_train=images, y_train=labels, **test)
    repeated = load_arrays(tmp_path / "repeated.npz", x_train=images.repeat(6, 0), y_train=labels.repeat(6), **test)
    link = make_pixel_link(unique.image_shape)
    expected, actual = (measure_leakage(link, dataset, (15,)).leakage_bits for dataset in (unique, repeated))
    assert expected > 0.25
    assert actual > expected - 0.12


def test_audit_whose_calibration_images_were_memorized_is_inconclusive():
    """The loader finds only identical copies, so this stands for copies that differ slightly."""
    dataset = load_dataset(DataSettings(secret="digit"))
    memorized = dataset.train.take_first(200)
    dataset = replace(dataset, train=memorized, calibration=memorized)
    leakage = measure_leakage(
        make_pixel_link(dataset.image_shape), dataset, (40,), settings=replace(DENSE_AUDIT, steps=600)
    )
    assert not leakage.conclusive


def test_audit_of_sixty_images_is_inconclusive():
    dataset = load_dataset(DataSettings(secret="digit", limit=60))
    leakage = measure_leakage(make_pixel_link(dataset.image_shape), dataset, (15,))
    assert "more images would learn more" in leakage.inconclusive_reason
    assert leakage.leakage_upper_bound_bits > 3


def resample_classes(split, keep_probabilities, rng):
    is_kept = rng.random(len(split)) < keep_probabilities[split.labels[:, 0]]
    return Split(split.images[is_kept], split.labels[is_kept], split.groups[is_kept])


@pytest.mark.parametrize("seed", range(6))
def test_stronger_threat_never_finds_much_less(digits, seed):
    """Each threat has its own audit, so none is credited with another's attacks."""
    rng = np.random.default_rng(seed)
    kind = ("plain", "pilots", "artificial_noise")[seed % 3]
    link = make_pixel_link(digits.image_shape, kind, float(10 ** rng.uniform(-1.7, -0.5)))
    dataset = replace(
        digits,
        **{name: resample_classes(digits.splits[name], rng.uniform(0.3, 1, 4), rng) for name in ("train", "test")},
    )
    snr_db = float(rng.uniform(-10, 0) if kind == "plain" else rng.uniform(0, 10))
    eve_count, knows_channel = int(rng.integers(1, 3)), seed >= 3
    settings = replace(DENSE_AUDIT, steps=100)
    weak = measure_leakage(link, dataset, (snr_db,) * eve_count, knows_channel, settings)
    stronger_threats = [((snr_db + 6,) * eve_count, knows_channel), ((snr_db,) * (eve_count + 2), knows_channel)]
    stronger_threats += [] if knows_channel else [((snr_db,) * eve_count, True)]
    assert weak.leakage_bits > 0.03
    for threat in stronger_threats:
        strong = measure_leakage(link, dataset, *threat, settings)
        assert strong.leakage_bits > weak.leakage_bits - 0.05, threat
        assert strong.leakage_upper_bound_bits > max(strong.leakage_interval_bits[0], weak.leakage_bits), threat


@pytest.mark.parametrize("knows_channel", [True, False])
def test_space_time_code_leaks_as_much_as_its_scalar_equivalent(digits, knows_channel):
    """Alamouti's code under Rayleigh fading is equivalent to one antenna under Nakagami-2 fading."""
    classifier, leakages = run_task(ClassifierTrainer(digits, 0, 8, CPU)), []
    for kind, channel in [("space_time", ChannelSettings()), ("pilots", ChannelSettings(kind="nakagami", m=2))]:
        link, wiretap = make_pixel_link(digits.image_shape, kind, 0.02), WiretapChannel(channel, (12,), knows_channel)
        leakages.append(audit_link(link, digits, wiretap, DENSE_AUDIT, classifier).leakage_bits)
    assert leakages[1] > 0.3
    assert leakages[0] == pytest.approx(leakages[1], abs=0.06)


def test_eve_gives_bobs_decoder_her_raw_signal_if_no_equalized_one_suits_it(digits):
    """The scheme mixes all symbols of both antennas, and only its decoder, which takes Bob's gains, undoes that."""
    mixing = torch.randn(768, 2 * 768, dtype=torch.cfloat, generator=torch.Generator().manual_seed(0)) / 40
    mixing = torch.linalg.qr(mixing.T).Q.T.view(768, 2, 768)

    def decode(received, gains):
        channel = torch.einsum("pas,ba->bps", mixing, to_complex(gains))
        matched = (channel.conj() @ to_complex(received)[..., None]).real / gains.square().sum((1, 2)).view(-1, 1, 1)
        return 2 * matched.view(-1, *digits.image_shape)

    link = Link(
        encoder=lambda images: torch.view_as_real(torch.einsum("bp,pas->bas", images.flatten(1).cfloat(), mixing)),
        decoder=decode,
        image_shape=digits.image_shape,
        antenna_count=2,
        symbol_count=768,
        decoder_inputs=("received", "bob_gains"),
        bob_snr_db=40,
    )
    wiretap = WiretapChannel(ChannelSettings(), (40,), knows_channel=True)
    eavesdropper = EavesdropperChannel(link, ChannelSettings(), wiretap, digits.train.take_first(16), torch.Generator())
    assert eavesdropper.decoder_input == "raw"
