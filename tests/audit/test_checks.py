import math

import pytest
from fake_sweep import make_estimate

from funnel.audit.checks import SecretEvidence, compute_fano_bits, list_failed_checks
from funnel.audit.results import HELD_OUT_SPLITS, AttackResult, Score, UpperBound


def run_checks(bits=0.3, accuracy=0.7, gain=None, training_bits=0.35, images=1000, upper_bound=None, control_bits=1):
    """Return the failed checks for a balanced binary secret."""
    score = Score(make_estimate(bits), make_estimate(bits), make_estimate(accuracy), 0.5, 1.0)
    evidence = SecretEvidence(
        attacks=[AttackResult("dense", "label", dict.fromkeys(HELD_OUT_SPLITS, score), False, 0, None)],
        max_information_gain={"search": bits, "test": bits if gain is None else gain},
        training_bits=training_bits,
        training_image_count=images,
        class_count=2,
    )
    return list_failed_checks(evidence, upper_bound and UpperBound(upper_bound, 1, 1), lambda: control_bits)


@pytest.mark.parametrize(
    ("measurements", "expected_reason"),
    [
        ({"gain": -0.2}, "below a blind guess"),
        ({"bits": 0, "accuracy": 0.76, "training_bits": 0}, "Fano"),
        ({"upper_bound": 0.2}, "exceeds the upper bound"),
        ({"bits": 0, "accuracy": 0.5, "training_bits": 0, "control_bits": 0}, "even from clean images"),
        ({"training_bits": 0.9}, "more data would raise"),
        ({"images": 30}, "fewer than 20 training images per class"),
    ],
)
def test_each_check_fails_alone(measurements, expected_reason):
    (reason,) = run_checks(**measurements)
    assert expected_reason in reason


@pytest.mark.parametrize(
    "measurements",
    [
        {},
        {"bits": 0, "accuracy": 0.5, "training_bits": 0},
        {"images": 30, "training_bits": 0.9, "upper_bound": 0.35},
        {"images": 30, "bits": 0.95, "accuracy": 1},
    ],
    ids=["typical", "private", "near the upper bound", "near the entropy"],
)
def test_consistent_results_pass(measurements):
    assert run_checks(**measurements) == []


def test_fano_bits_are_the_capacity_of_a_symmetric_channel():
    assert compute_fano_bits(0.89, 1, 2) == pytest.approx(0.5, abs=1e-3)
    assert compute_fano_bits(1, 3, 8) == 3
    assert compute_fano_bits(0.01, math.log2(10), 10) == pytest.approx(0, abs=1e-9)
