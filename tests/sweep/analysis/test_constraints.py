"""Which rounds of confirmation a pick runs, and which trial it then selects, for given results of each round."""

from dataclasses import replace

import pytest
from fake_sweep import add_audit, add_trial, make_sweep_state, update_spec

from funnel.audit.results import UpperBound
from funnel.sweep import api
from funnel.sweep.scheduling.confirmation import build_confirmation_job
from funnel.sweep.state import paths
from funnel.sweep.state.serialization import encode_json


@pytest.fixture
def rounds(monkeypatch):
    """Replaces each round's audit with the next value of `rounds.bits[trial]`, and lists the trials in `rounds.log`."""

    def run_round(state, pending, trust):
        job = build_confirmation_job(state.trials[pending.trial], state.spec.wiretaps[pending.threat], state.spec)
        bits = run_round.bits[pending.trial][job.confirmation_round - 1]
        run_round.log.append(pending.trial)
        add_audit(
            state,
            pending.trial,
            job.wiretaps[0],
            job.settings,
            bits or 0,
            None,
            bits is not None,
            confirmation_round=job.confirmation_round,
        )

    run_round.log = []
    monkeypatch.setattr("funnel.sweep.workflows.confirm.run_confirmation_round", run_round)
    return run_round


@pytest.mark.parametrize(
    ("bits", "expected_trial", "expected_round_count", "is_confirmed"),
    [
        ([0.1, 0.15], 0, 2, False),
        ([0.3, 0.4, 0.44, 0.45], 0, 4, True),
        ([0.6], 1, 1, True),
        ([0.2, 0.4, 0.49], 1, 3, True),
        ([0.44, 0.455], 0, 2, True),
        ([0.45, 0.465], 1, 2, True),
        ([0.1, 0.25, 0.36, 0.44], 1, 4, True),
        ([None, None], 1, 2, True),
        ([0.3, 0.45, 0.05, 0.2], 1, 4, True),
    ],
    ids=[
        "clearly safe",
        "converges",
        "fails at once",
        "fails later",
        "just within the extrapolation",
        "just beyond the extrapolation",
        "still rising at max_steps",
        "stays inconclusive",
        "gets worse",
    ],
)
def test_pick_confirms_a_trial_or_moves_to_the_next(
    tmp_path, rounds, bits, expected_trial, expected_round_count, is_confirmed
):
    state = make_sweep_state(tmp_path, audit={"max_steps": 4800})
    add_trial(state, 0.9, 0.05)
    add_trial(state, 0.8, 0.04)
    rounds.bits = {0: bits, 1: [0.1, 0.1]}
    row = api.pick(tmp_path, max_leakage=0.508)
    assert (row.trial, rounds.log.count(0), row.confirmed) == (expected_trial, expected_round_count, is_confirmed)
    assert row.leakage_bits == rounds.bits[row.trial][-1]
    rounds.log.clear()
    assert api.pick(tmp_path, max_leakage=0.508) == row
    assert not rounds.log


@pytest.mark.parametrize("audit_options", [{"full": False}, {"conclusive": False}], ids=["dominated", "inconclusive"])
def test_trial_without_a_conclusive_full_audit_is_a_candidate(tmp_path, rounds, audit_options):
    state = make_sweep_state(tmp_path)
    add_trial(state, 0.9, 0.1)
    add_trial(state, 0.8, 0.2, **audit_options)
    add_trial(state, 0.5, 0.05)
    rounds.bits = {0: [1.0], 1: [0.3, 0.3]}
    row = api.pick(tmp_path, max_leakage=0.5)
    assert (row.trial, row.audit, row.conclusive) == (1, "full", True)


def test_strongest_threat_is_confirmed_first_and_every_threat_is_confirmed(tmp_path, rounds):
    state = make_sweep_state(tmp_path, threats={"expected": {}, "near": {"eve_snr_db": 25}})
    add_trial(state, 0.9, 0.1)
    add_trial(state, 0.8, 0.1)
    rounds.bits = {0: [1.0], 1: [0.2, 0.2]}
    api.pick(tmp_path, max_leakage=0.5)
    assert rounds.log == [0, 1, 1, 1, 1]
    assert [api.front(tmp_path, threat=name, all_trials=True)[0].leakage_bits for name in ("expected", "near")] == [
        0.1,
        1,
    ]


def test_limit_that_the_upper_bound_proves_needs_no_confirmation(tmp_path, rounds):
    state = make_sweep_state(tmp_path)
    add_trial(state, 0.9, 0.1, upper_bound=0.7)
    add_trial(state, 0.8, 0.2, upper_bound=0.45, full=False)
    assert api.pick(tmp_path, max_leakage=0.7).trial == 0
    assert api.pick(tmp_path, max_leakage=0.5, certified=True).leakage_upper_bound_bits == 0.45
    assert not rounds.log
    with pytest.raises(api.FunnelError, match=r"the upper bound is 0\.450 bits"):
        api.pick(tmp_path, max_leakage=0.4, certified=True)
    with pytest.raises(api.InputError, match="needs a limit"):
        api.pick(tmp_path, certified=True)


def test_upper_bound_passes_only_from_a_stronger_threat_to_a_weaker_one(tmp_path):
    state = make_sweep_state(tmp_path, threats={"expected": {}, "near": {"eve_snr_db": 25}, "far": {"eve_snr_db": 0}})
    add_trial(state, 0.9, 0.1)
    add_audit(state, 0, state.spec.wiretaps["expected"], state.spec.audit.to_quick(), 0.1, upper_bound=0.3)
    bounds = [api.front(tmp_path, threat=name)[0].leakage_upper_bound_bits for name in ("far", "expected", "near")]
    assert bounds == [0.3, 0.3, 2]


def test_limit_is_not_met_if_max_steps_allows_no_confirmation(tmp_path):
    add_trial(make_sweep_state(tmp_path, audit={"max_steps": 3}), 0.9, 0.1)
    with pytest.raises(api.FunnelError, match=r"audit\.max_steps allows no confirmation"):
        api.pick(tmp_path, max_leakage=0.5)


def test_inconclusive_trial_does_not_displace_a_conclusive_one_from_the_front(tmp_path):
    state = make_sweep_state(tmp_path)
    add_trial(state, 0.9, 0.0, conclusive=False)
    add_trial(state, 0.8, 0.5)
    assert [(row.trial, row.knee) for row in api.front(tmp_path)] == [(0, False), (1, True)]


@pytest.mark.parametrize("threat", ["expected", "far"])
def test_upper_bound_that_a_later_attack_contradicts_certifies_nothing(tmp_path, threat):
    state = make_sweep_state(tmp_path, threats={"expected": {}, "far": {"eve_snr_db": 0}})
    add_trial(state, 0.9, 0.1, upper_bound=0.3, full=False)
    add_audit(state, 0, state.spec.wiretaps[threat], state.spec.audit, 0.47)
    with pytest.raises(api.FunnelError, match=r"the upper bound is 2\.000 bits"):
        api.pick(tmp_path, max_leakage=0.5, certified=True)


def test_top_decile_bound_does_not_apply_to_eves_who_know_no_gains(tmp_path, monkeypatch):
    monkeypatch.setattr("fake_sweep.UpperBound", lambda bits, *_: UpperBound(bits, bits, 1.0))
    state = make_sweep_state(tmp_path, threats={"expected": {}, "blind": {"knows_channel": False}})
    add_trial(state, 0.9, 0.1, upper_bound=0.3)
    assert api.pick(tmp_path, max_best_tenth_leakage=0.5, certified=True, threat="expected").trial == 0
    with pytest.raises(api.FunnelError, match=r"the upper bound is 2\.000"):
        api.pick(tmp_path, max_best_tenth_leakage=0.5, certified=True, threat="blind")


@pytest.mark.parametrize("steps", [700, 20_000])
def test_rounds_of_other_audit_settings_confirm_nothing(tmp_path, rounds, steps):
    state = make_sweep_state(tmp_path, audit={"steps": 1400})
    add_trial(state, 0.9, 0.05)
    rounds.bits = {0: [0.1, 0.1]}
    assert api.pick(tmp_path, max_leakage=0.5).confirmed
    update_spec(state, audit=replace(state.spec.audit, steps=steps))
    state.storage.write(paths.METADATA_KEY, encode_json(state.metadata))
    assert not api.front(tmp_path, all_trials=True)[0].confirmed
    assert api.pick(tmp_path, max_leakage=0.5).confirmed
    assert len(rounds.log) == 4


def test_deleted_round_is_repeated(tmp_path, rounds):
    add_trial(make_sweep_state(tmp_path), 0.9, 0.05)
    rounds.bits = {0: [0.1, 0.1]}
    api.pick(tmp_path, max_leakage=0.5)
    next(tmp_path.rglob("audit-confirmation1-*.json")).unlink()
    assert api.pick(tmp_path, max_leakage=0.5).confirmed
    assert len(rounds.log) == 3
