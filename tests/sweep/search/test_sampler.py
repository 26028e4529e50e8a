"""Tests the search on synthetic links, which share no constant with `search/prior.py`."""

import math
from dataclasses import replace

import numpy as np
import optuna

from funnel.sweep.analysis.pareto import compute_hypervolume
from funnel.sweep.search.space import build_search_space
from funnel.sweep.search.study import TrialObservation, suggest_params
from funnel.sweep.spec.loader import load_spec

MEAN_IMAGE_SSIM = 0.1
UNDEFENDED_POINT = (0.98, 0.9)
SPEC = load_spec(
    {"search": {"w": {"low": 1e-3, "high": 10, "log": True}, "eve_snr_db": {"low": 5, "high": 25}, "eves": [1, 2, 3]}}
)


def evaluate_link(params):
    """Return the SSIM and the leakage. Both decrease with w, and a weak or single adversary raises the leakage."""
    quality = 1 / (1 + params["w"] / 0.3)
    adversary_weakness = (25 - params["eve_snr_db"]) / 20 + (params["eves"] == 1) / 2
    return MEAN_IMAGE_SSIM + 0.88 * quality, 0.9 * quality ** (2 / (1 + adversary_weakness))


def run_search(spec, trial_count, evaluate=evaluate_link, undefended_point=UNDEFENDED_POINT):
    """Return the points of the undefended link and of `trial_count` sequential trials."""
    observations = [TrialObservation({}, *undefended_point)]
    for _ in range(trial_count):
        params = suggest_params(spec, MEAN_IMAGE_SSIM, observations)
        observations.append(TrialObservation(params, *evaluate(params)))
    return [(observation.ssim, observation.leakage_fraction) for observation in observations]


def run_tpe_search(seed, trial_count):
    sampler = optuna.samplers.TPESampler(n_startup_trials=3, seed=seed)
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)
    for _ in range(trial_count):
        study.tell(trial := study.ask(build_search_space(SPEC)), evaluate_link(trial.params))
    return [UNDEFENDED_POINT, *(trial.values for trial in study.trials)]


def compute_area(points):
    return compute_hypervolume(dict(enumerate(points)), (MEAN_IMAGE_SSIM, 1))


def test_mean_hypervolume_after_8_trials_exceeds_that_of_tpe_after_16_on_a_synthetic_link():
    hypervolumes = [compute_area(run_search(replace(SPEC, seed=seed), 8)) for seed in range(3)]
    tpe_hypervolumes = [compute_area(run_tpe_search(seed, 16)) for seed in range(3)]
    assert np.mean(hypervolumes) > np.mean(tpe_hypervolumes), (hypervolumes, tpe_hypervolumes)


def test_concurrent_trials_get_different_values_of_w():
    """This checks the median over seeds, because two trials may share a w to compare adversaries."""
    min_gaps = []
    for seed in range(20):
        observations = []
        for _ in range(4):
            params = suggest_params(replace(SPEC, seed=seed), MEAN_IMAGE_SSIM, observations)
            observations.append(TrialObservation(params))
        min_gaps.append(np.diff(sorted(math.log10(trial.params["w"]) for trial in observations)).min())
    assert np.median(min_gaps) > 0.1, min_gaps


def test_trials_cover_the_ssim_range_before_any_is_audited():
    points = run_search(SPEC, 7, lambda params: (evaluate_link(params)[0], None), (0.98, None))
    assert np.diff(sorted([MEAN_IMAGE_SSIM, *(ssim for ssim, _ in points)])).max() < 0.25


def test_min_ssim_concentrates_the_trials_above_it():
    def count_high_ssim_trials(min_ssim):
        return sum(ssim > 0.7 for ssim, _ in run_search(replace(SPEC, min_ssim=min_ssim), 8)[1:])

    assert count_high_ssim_trials(0) < 6 < count_high_ssim_trials(0.7)


def test_trials_do_not_differ_only_in_adversary_settings_if_w_is_negligible():
    def evaluate_signal_share(params):
        quality = 1 / (1 + (1e-3 / params["link.scheme.signal_share"]) ** 0.75)
        return MEAN_IMAGE_SSIM + 0.9 * quality, 0.83 * quality**2

    spec = load_spec("cifar10", ["search.w=null", "training.w=1e-4"])
    points = run_search(spec, 10, evaluate_signal_share, (0.98, 0.8))
    assert np.diff(sorted(ssim for ssim, _ in points[1:])).min() > 0.015
