import numpy as np
import pytest

from funnel.audit.estimators import (
    Outcomes,
    compute_score,
    estimate_fifth_percentile,
    estimate_leakage_bits,
    estimate_mean,
)


def test_interval_of_the_mean_has_95_percent_coverage_for_grouped_samples():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(80), 5)
    estimates = [estimate_mean(rng.normal(size=80)[groups] + 0.3 * rng.normal(size=400), groups) for _ in range(200)]
    assert 0.9 <= np.mean([estimate.low < 0 < estimate.high for estimate in estimates]) <= 0.985


def test_interval_of_the_fifth_percentile_covers_the_true_value():
    rng = np.random.default_rng(0)
    estimates = [estimate_fifth_percentile(rng.random(600), np.arange(600)) for _ in range(60)]
    assert np.mean([estimate.low < 0.05 < estimate.high for estimate in estimates]) > 0.85


def test_predicting_the_empirical_class_prior_gives_zero_leakage():
    labels = np.array([0] * 90 + [1] * 10)
    assert estimate_leakage_bits(np.log([0.9, 0.1])[labels], labels, np.arange(100)).high == pytest.approx(0)


def test_score_matches_the_closed_forms():
    labels, log_snr = np.arange(1000) % 2, np.arange(1000.0)
    # Every prediction is correct, and has a probability of nearly 1 in the top SNR decile.
    confidence = np.where(log_snr >= 900, 1 - 1e-9, 0.75)
    score = compute_score(Outcomes(np.log(confidence), labels, log_snr), labels, np.arange(1000))
    assert score.bits.value == pytest.approx(0.1 + 0.9 * np.log2(1.5))
    assert score.best_tenth_bits.value == pytest.approx(1)
    assert (score.accuracy.value, score.majority_accuracy, score.entropy_bits) == (1, 0.5, 1)
