from dataclasses import replace

import numpy as np
from fake_sweep import add_trial, make_sweep_state, update_spec

from funnel.sweep.analysis.rows import compute_hypervolume_history, list_rows


def test_threat_reports_at_least_the_leakage_of_each_threat_that_it_can_simulate(tmp_path):
    threats = {
        "expected": {},
        "colluding": {"eves": 3, "colluding": True},
        "blind": {"knows_channel": False},
        "far": {"eve_snr_db": 0},
    }
    state = make_sweep_state(tmp_path, threats=threats)
    add_trial(state, 0.9, {"expected": 0.5, "colluding": 0.4, "blind": 0.7, "far": 0.6})
    assert [list_rows(state, name)[0].leakage_bits for name in threats] == [0.7, 0.7, 0.7, 0.6]


def test_hypervolume_history_has_the_test_split_hypervolume_after_each_full_audit(tmp_path):
    state = make_sweep_state(tmp_path)  # H(S) is 2 bits, and the reference SSIM is 0.1
    assert compute_hypervolume_history(state, "expected") == [(0, 0)]
    add_trial(state, 0.9, 1.9, test_bits=1.5, elapsed=30)
    add_trial(state, 0.5, 0.1, test_bits=0.5, elapsed=10)
    add_trial(state, 0.4, 1.0, elapsed=40)  # dominated by trial 1
    add_trial(state, 0.99, 0.0, elapsed=20, full=False)
    first_area, second_area = (0.5 - 0.1) * (1 - 0.5 / 2), (0.9 - 0.5) * (1 - 1.5 / 2)
    expected = [(0, 0), (10, first_area), (30, first_area + second_area), (40, first_area + second_area)]
    np.testing.assert_allclose(compute_hypervolume_history(state, "expected"), expected)


def test_rows_have_every_setting_in_which_the_trials_of_an_extended_sweep_differ(tmp_path):
    state = make_sweep_state(tmp_path, training={"steps": 100})
    for _ in range(2):
        add_trial(state, 0.9, 1.0)
    update_spec(state, training=replace(state.spec.training, steps=200, loss="negative_ce"))
    add_trial(state, 0.9, 1.0)
    assert [row.params for row in list_rows(state)] == [
        {"w": 0},
        {"w": 0.1, "loss": "alc", "steps": 100},
        {"w": 0.2, "loss": "negative_ce", "steps": 200},
    ]
