"""Audits of synthetic links whose leakage is known exactly."""

import math
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from audit_fixtures import audit_link
from scipy.special import logsumexp

from funnel.audit.classifier import ClassifierTrainer
from funnel.audit.settings import AttackerSettings, AuditSettings, WiretapChannel
from funnel.channels.settings import ChannelSettings
from funnel.core.errors import InputError
from funnel.data.dataset import Dataset, Secret, Split
from funnel.models.device import CPU
from funnel.models.link import Link
from funnel.training.task import run_task

IMAGE_SHAPE = (1, 12, 12)
BRIGHTNESS_STEP = 60  # between consecutive classes
SETTINGS = AuditSettings(
    attackers=(AttackerSettings(kind="dense"), AttackerSettings(kind="convnet", steps=40)), steps=400
)
BPSK, QPSK = [1, -1], [1, 1j, -1, -1j]
UNIFORM_2, UNIFORM_4, SKEWED_2 = (0.5, 0.5), (0.25,) * 4, (0.95, 0.05)  # class priors


@cache
def make_dataset(class_prior, is_learnable, test_prior=None):
    """Return noise images whose brightness encodes their label if `is_learnable`, and their classifier's weights."""
    rng = np.random.default_rng(0)

    def make_split(image_count, prior=class_prior):
        labels = rng.choice(len(prior), image_count, p=prior)
        brightness = BRIGHTNESS_STEP * is_learnable * labels[:, None, None, None]
        images = rng.integers(20, size=(image_count, *IMAGE_SHAPE)) + brightness
        return Split(images.astype(np.uint8), labels[:, None], np.arange(image_count))

    secret = Secret("label", tuple(map(str, range(len(class_prior)))))
    dataset = Dataset(
        *map(make_split, (2000, 2000, 2000)), make_split(8000, test_prior or class_prior), (secret,), "", Path()
    )
    return dataset, run_task(ClassifierTrainer(dataset, 0, 30, CPU))


def measure_leakage(
    constellation,
    class_prior,
    snrs_db,
    channel_kind="awgn",
    knows_channel=True,
    settings=SETTINGS,
    is_learnable=True,
    test_prior=None,
):
    """Audit the link that transmits the complex symbol `constellation[i]` for an image of class i."""
    codewords = torch.view_as_real(torch.tensor(constellation, dtype=torch.cfloat).view(-1, 1, 1))
    link = Link(
        encoder=lambda images: codewords[(images.mean((1, 2, 3)) * 255 / BRIGHTNESS_STEP).long()],
        decoder=lambda received: torch.zeros(len(received), *IMAGE_SHAPE),
        image_shape=IMAGE_SHAPE,
        antenna_count=1,
        symbol_count=1,
    )
    dataset, classifier_weights = make_dataset(class_prior, is_learnable, test_prior)
    wiretap = WiretapChannel(ChannelSettings(kind=channel_kind), snrs_db, knows_channel)
    return audit_link(link, dataset, wiretap, settings, classifier_weights)


def compute_awgn_bits(constellation, class_prior, snr_db):
    """Return I(S; Y) of one symbol in Gaussian noise, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(40)
    noise, weights = (nodes[:, None] + 1j * nodes).ravel(), np.outer(weights, weights).ravel() / np.pi
    points, prior = np.array(constellation) * 10 ** (snr_db / 20), np.array(class_prior)
    log_likelihood_ratios = -(np.abs((points[:, None] - points)[..., None] + noise) ** 2) + np.abs(noise) ** 2
    return -prior @ logsumexp(log_likelihood_ratios, 1, prior[:, None]) @ weights / math.log(2)


def compute_rayleigh_bits(constellation, class_prior, snr_db):
    """Return I(S; Y) of one symbol under Rayleigh fading with a known gain, by Gauss-Laguerre quadrature."""
    powers, weights = np.polynomial.laguerre.laggauss(40)
    return weights @ [compute_awgn_bits(constellation, class_prior, snr_db + 10 * math.log10(p)) for p in powers]


def assert_brackets(leakage, expected_bits, tolerance=0.04):
    """Assert that the lower bound is within `tolerance` of `expected_bits`, and the upper one up to 0.1 above it."""
    assert leakage.leakage_bits == pytest.approx(expected_bits, abs=tolerance)
    assert expected_bits <= leakage.leakage_upper_bound_bits <= expected_bits + 0.1


@pytest.mark.parametrize(
    ("constellation", "class_prior", "snr_db"),
    [(BPSK, UNIFORM_2, -3), (QPSK, UNIFORM_4, 3), ([0.3, 1], UNIFORM_2, 3), (BPSK, SKEWED_2, 0)],
    ids=["BPSK", "QPSK", "amplitude", "skewed prior"],
)
def test_leakage_matches_the_exact_mutual_information(constellation, class_prior, snr_db):
    leakage = measure_leakage(constellation, class_prior, (snr_db,))
    assert_brackets(leakage, compute_awgn_bits(constellation, class_prior, snr_db))
    assert leakage.majority_accuracy == pytest.approx(max(class_prior), abs=0.02)
    assert leakage.conclusive


def test_phase_modulation_leaks_only_to_an_eve_who_knows_the_channel():
    leakage = measure_leakage(QPSK, UNIFORM_4, (5,), "rayleigh")
    assert_brackets(leakage, compute_rayleigh_bits(QPSK, UNIFORM_4, 5), tolerance=0.05)
    assert leakage.best_tenth_bits > 1.9
    assert measure_leakage(QPSK, UNIFORM_4, (5,), "rayleigh", knows_channel=False).leakage_bits < 0.02


def test_on_off_keying_leaks_to_an_eve_who_does_not_know_the_channel():
    """Under Rayleigh fading, |y|² is exponential, with a mean of σ² or of 1 + σ²."""
    energy, means = np.linspace(0, 20, 200_001)[:, None], np.array([0.1, 1.1])
    density = np.exp(-energy / means) / means
    expected_bits = np.trapezoid((density * np.log2(density / density.mean(1, keepdims=True))).mean(1), energy[:, 0])
    leakage = measure_leakage([0, 1], UNIFORM_2, (10,), "rayleigh", knows_channel=False)
    assert leakage.leakage_bits == pytest.approx(expected_bits, abs=0.05)
    assert expected_bits <= leakage.leakage_upper_bound_bits


def test_leakage_to_colluding_eves_is_that_of_the_sum_of_their_snrs():
    expected_bits = compute_awgn_bits(BPSK, UNIFORM_2, 10 * math.log10(10**-0.4 + 10**-0.7))
    assert_brackets(measure_leakage(BPSK, UNIFORM_2, (-4, -7)), expected_bits)


def test_leakage_follows_the_class_prior_of_the_test_split():
    leakage = measure_leakage(BPSK, SKEWED_2, (-3,), test_prior=UNIFORM_2)
    assert_brackets(leakage, compute_awgn_bits(BPSK, UNIFORM_2, -3), tolerance=0.05)
    assert leakage.balanced_accuracy == pytest.approx(leakage.accuracy, abs=0.02)
    assert leakage.conclusive


@pytest.mark.parametrize("class_prior", [UNIFORM_2, SKEWED_2])
def test_constant_encoder_has_no_leakage(class_prior):
    leakage = measure_leakage([1, 1], class_prior, (15,), "rayleigh", settings=AuditSettings(steps=16))
    assert leakage.leakage_interval_bits[1] < 0.02
    assert leakage.leakage_upper_bound_bits < 0.01
    assert leakage.conclusive


def test_audit_of_an_unlearnable_secret_is_inconclusive():
    leakage = measure_leakage(BPSK, UNIFORM_2, (15,), settings=replace(SETTINGS, steps=40), is_learnable=False)
    assert not leakage.conclusive


def test_codeword_over_the_power_limit_is_rejected():
    with pytest.raises(InputError, match="power limit"):
        measure_leakage([1, 1.01], UNIFORM_2, (15,))
