import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funnel.sweep.search.study import TrialObservation, suggest_params
from funnel.sweep.spec.loader import load_spec


def test_earlier_trials_may_be_outside_the_search_space():
    search = {"w": {"low": 1e-3, "high": 10, "log": True}, "eve_snr_db": {"low": 5, "high": 25}, "eves": [1, 2, 3]}
    observations = [
        TrialObservation({}, 0.98),
        TrialObservation({"w": 50, "eves": 9}, 0.2, 0.1),
        TrialObservation({"w": 1, "loss": "alc"}, 0.0, 1.0),
    ]
    params = suggest_params(load_spec({"search": search}), 0.1, observations)
    assert 1e-3 <= params["w"] <= 10
    assert params["eves"] in (1, 2, 3)


@given(st.floats(1e-6, 1), st.floats(2, 100), st.floats(-0.1, 1))
@settings(max_examples=15)
def test_suggestions_are_in_range_and_deterministic(low, high, mean_image_ssim):
    spec = load_spec(
        {"search": {"w": {"low": low, "high": high, "log": True}, "steps": {"low": 1, "high": 9999}, "loss": ["alc"]}}
    )
    observations = [
        TrialObservation({"w": 1e9, "loss": "negative_ce"}, 0.5, 0.5),
        TrialObservation({"w": 1.5, "steps": 3}, 0.6, 0.7),
        TrialObservation({"w": 1.1}),
    ]
    params = suggest_params(spec, mean_image_ssim, observations)
    assert low <= spec.build_trial_config(params).training.w <= high
    assert params == suggest_params(spec, mean_image_ssim, observations)


@pytest.mark.parametrize("sampler", ["tpe", "gp", "nsga2", "optuna.samplers:QMCSampler"])
def test_optuna_sampler_suggests_new_parameters_from_a_rebuilt_study(sampler):
    spec = load_spec({"sampler": sampler, "search": {"w": {"low": 0, "high": 1}}})
    # SSIM is highest and leakage is lowest at w = 0.3.
    observations = [TrialObservation({"w": i / 59}, 1 - abs(i / 59 - 0.3), abs(i / 59 - 0.3)) for i in range(60)]
    for _ in range(2):
        params = suggest_params(spec, 0.1, observations)
        assert params not in [observation.params for observation in observations]
        assert sampler not in ("tpe", "gp") or params["w"] == pytest.approx(0.3, abs=0.15)
        observations.append(TrialObservation(params, 1 - abs(params["w"] - 0.3), abs(params["w"] - 0.3)))
