import pytest
from fake_sweep import add_trial, make_sweep_state, make_two_threat_sweep

from funnel.sweep import api


@pytest.mark.parametrize(
    ("constraints", "expected_trial"),
    [
        ({}, 1),
        ({"max_leakage": 0.6}, 2),
        ({"max_leakage": 0.6, "threat": "expected"}, 1),
        ({"max_leakage": 0.41}, 3),  # trial 2's estimate is below this, but the top of its interval is not
        ({"max_accuracy": 0.45}, 2),
        ({"min_ssim": 0.6}, 2),
        ({"min_ssim": 0.699}, 1),
        ({"min_ssim": 0.4, "max_leakage": {"label": 0.6}}, 2),
        ({"max_best_tenth_leakage": 0.6}, 2),
        ({"min_ssim_p5": 0.59}, 1),
        ({"trial": 0}, 0),
    ],
)
def test_constraints_apply_to_the_conservative_bound_under_every_threat(tmp_path, constraints, expected_trial):
    make_two_threat_sweep(tmp_path)
    assert api.pick(tmp_path, confirm=False, **constraints).trial == expected_trial


def test_constraints_apply_to_both_splits_and_only_the_search_split_decides_the_front(tmp_path):
    state = make_sweep_state(tmp_path)
    for ssim, search_bits, test_bits in [(0.9, 0.3, 0.6), (0.8, 0.6, 0.3), (0.5, 0.2, 0.7), (0.4, 0.1, 0.1)]:
        add_trial(state, ssim, search_bits, test_bits=test_bits)
    assert api.pick(tmp_path, max_leakage=0.5, confirm=False).trial == 3
    assert [(row.trial, row.leakage_bits) for row in api.front(tmp_path)] == [(0, 0.6), (2, 0.7), (3, 0.1)]


def test_row_reports_the_most_leaked_secret_and_each_secret_can_have_a_limit(tmp_path):
    state = make_sweep_state(tmp_path, secrets=("a", "b"))
    add_trial(state, 0.9, (0.2, 1.5))
    add_trial(state, 0.5, (0.6, 0.1))
    assert [row.secret for row in api.front(tmp_path)] == ["b", "a"]
    assert [api.pick(tmp_path, max_leakage={secret: 0.3}, confirm=False).trial for secret in "ab"] == [0, 1]
