import pytest

from funnel.sweep.analysis.objectives import TrialObjectives
from funnel.sweep.scheduling.audit_policy import decide_audit, is_quick_audit_economical


def make_objectives(ssim, *leakage_fractions, is_fully_audited=True):
    """Return the objectives of a trial that has one of `leakage_fractions` under each threat."""
    fractions = {(f"threat {index}", "label"): value for index, value in enumerate(leakage_fractions)}
    return TrialObjectives(ssim, ssim, fractions, is_fully_audited)


@pytest.mark.parametrize(
    ("ssim", "leakage_fractions", "options", "expected"),
    [
        pytest.param(0.9, (), {}, "full", id="highest SSIM"),
        pytest.param(0.7, (), {}, "quick", id="may be dominated"),
        pytest.param(0.7, (), {"prefers_quick": False}, "full", id="no quick audit"),
        pytest.param(0.7, (0.6, 0.6), {}, "skip", id="dominated"),
        pytest.param(0.8, (0.5, 0.5), {}, "skip", id="equal"),
        pytest.param(0.7, (0.6, 0.4), {}, "full", id="lower leakage under one threat"),
        pytest.param(0.9, (0.6, 0.6), {}, "full", id="higher SSIM and leakage"),
        pytest.param(0.9, (), {"min_ssim": 0.95, "prefers_quick": False}, "quick", id="below min_ssim, not audited"),
        pytest.param(0.9, (0.0, 0.0), {"min_ssim": 0.95}, "skip", id="below min_ssim, after the quick audit"),
        pytest.param(0.9, (0.0, 0.0), {"min_ssim": 0.9}, "full", id="at min_ssim"),
    ],
)
def test_decide_audit(ssim, leakage_fractions, options, expected):
    trial, audited = make_objectives(ssim, *leakage_fractions, is_fully_audited=False), [make_objectives(0.8, 0.5, 0.5)]
    defaults = {"min_ssim": 0, "prefers_quick": True, "has_quick_audit": bool(leakage_fractions)}
    assert decide_audit(trial, audited, **defaults | options) == expected


@pytest.mark.parametrize(
    ("front_count", "dominated_count", "skipped_count", "expected"),
    [(0, 0, 0, False), (5, 0, 0, False), (9, 1, 0, False), (9, 0, 1, False), (3, 1, 0, True), (3, 0, 1, True)],
)
def test_quick_audit_is_economical_if_over_a_fifth_of_the_trials_are_off_the_front(
    front_count, dominated_count, skipped_count, expected
):
    front = [make_objectives(1 - index / 10, 0.9 - index / 10) for index in range(front_count)]
    dominated = [make_objectives(0.1, 1.0)] * dominated_count
    assert is_quick_audit_economical(front + dominated, skipped_count) is expected
