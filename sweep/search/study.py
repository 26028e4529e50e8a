"""Suggests each new trial's parameters, from an Optuna study that is rebuilt from the earlier trials."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import optuna
from optuna import Study
from optuna.samplers import BaseGASampler, BaseSampler
from optuna.study import StudyDirection
from optuna.trial import TrialState, create_trial
from threadpoolctl import ThreadpoolController

from funnel.core.imports import instantiate_class
from funnel.sweep.analysis.pareto import Point, find_front
from funnel.sweep.analysis.quality_axis import QualityAxis
from funnel.sweep.analysis.rows import compute_trial_metrics
from funnel.sweep.search.sampler import HypervolumeImprovementSampler
from funnel.sweep.search.space import SearchSpace, build_search_space, is_in_domain
from funnel.sweep.spec.model import SIGNAL_SHARE_PARAM, Domain, Params, ParamValue, Range, Spec
from funnel.sweep.state.repository import SweepState

# The study has only the front and the latest trials, so the cost of a suggestion does not grow with the sweep.
TARGET_STUDY_SIZE = 100
MIN_LATEST_TRIALS = 30
DIRECTIONS = (StudyDirection.MAXIMIZE, StudyDirection.MINIMIZE)  # SSIM, and the fraction of H(S) that leaks
OPTUNA_SAMPLERS = {
    "tpe": "optuna.samplers:TPESampler",
    "gp": "optuna.samplers:GPSampler",
    "nsga2": "optuna.samplers:NSGAIISampler",
    "random": "optuna.samplers:RandomSampler",
}
_THREAD_POOLS = ThreadpoolController()


class TrialObservation(NamedTuple):
    params: Params  # empty for the undefended link
    ssim: float | None = None  # None until it is trained; another quality metric is scaled to the range of SSIM
    leakage_fraction: float | None = None  # None until it is audited


def suggest_params(spec: Spec, mean_image_ssim: float, observations: Sequence[TrialObservation]) -> Params | None:
    """Return the parameters of the trial that follows `observations`, or None if a grid has no further point."""
    visited = [observation.params for observation in observations]
    if spec.sampler == "grid":
        choices = (domain for domain in spec.search.values() if isinstance(domain, list))
        grid = (dict(zip(spec.search, values, strict=True)) for values in product(*choices))
        return next((params for params in grid if params not in visited), None)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space, seed = build_search_space(spec), spec.seed * 1_000_003 + len(observations)  # one seed would repeat trials
    sampler = _build_sampler(spec, space, mean_image_ssim, seed)
    study = optuna.create_study(directions=DIRECTIONS, sampler=sampler)
    points = {
        index: (ssim, leakage)
        for index, (_, ssim, leakage) in enumerate(observations)
        if ssim is not None and leakage is not None
    }
    indices, front = range(len(observations)), find_front(points)
    window = {*indices[:1], *front, *indices[-max(MIN_LATEST_TRIALS, TARGET_STUDY_SIZE - len(front)) :]}
    is_own_sampler = isinstance(sampler, HypervolumeImprovementSampler)
    for index in sorted(window) if is_own_sampler else indices:
        params, ssim, _ = observations[index]
        in_space = {
            name: params[name] for name in space if name in params and is_in_domain(params[name], spec.search[name])
        }
        if not is_own_sampler and len(in_space) == len(space):
            _replay_trial(study, space, in_space, points.get(index))
        elif is_own_sampler and (in_space or not params):
            trial = create_trial(
                state=TrialState.COMPLETE if index in points else TrialState.RUNNING,
                values=points.get(index),
                params=in_space,
                distributions={name: space[name] for name in in_space},
                user_attrs={"ssim": ssim},
            )
            study.add_trial(trial)
    with _THREAD_POOLS.limit(limits=1):  # the matrices are small, so more threads would only slow the workers
        # A sampler that counts its suggestions in the study, as QMCSampler does, starts again in a rebuilt one.
        for _ in range(1 if is_own_sampler else 1 + len(observations)):
            params = {name: _round_value(value, spec.search[name]) for name, value in study.ask(space).params.items()}
            if params not in visited:
                break
    return params


def _build_sampler(spec: Spec, space: SearchSpace, mean_image_ssim: float, seed: int) -> BaseSampler:
    if spec.sampler == "hypervolume":
        training, signal_share = spec.training, spec.link.scheme.effective_signal_share
        defaults = {"w": training.w, "alpha": training.alpha, SIGNAL_SHARE_PARAM: signal_share}
        min_ssim = spec.min_ssim if spec.quality_metric_name == "ssim" else 0
        return HypervolumeImprovementSampler(space, defaults, mean_image_ssim, min_ssim, seed)
    name = OPTUNA_SAMPLERS.get(spec.sampler, spec.sampler)
    return instantiate_class(name, BaseSampler, seed=seed % 2**32)  # type: ignore[type-abstract]


def _replay_trial(study: Study, space: SearchSpace, params: Params, point: Point | None) -> None:
    """Add a trial as if the study's sampler had suggested it."""
    study.enqueue_trial(params)
    trial = study.ask(space)
    if isinstance(study.sampler, BaseGASampler):  # it stores each trial's generation when it is first asked for it
        study.sampler.get_trial_generation(study, study.get_trials(deepcopy=False)[-1])
    if point:
        study.tell(trial, point)


def build_study(state: SweepState) -> Study:
    """Return a study in memory with the sweep's candidates, in order, and their objectives on the search split."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    spec, space = state.spec, build_search_space(state.spec)
    axis = QualityAxis.from_metadata(state.metadata)
    directions = DIRECTIONS if axis.sign > 0 else (StudyDirection.MINIMIZE,) * 2
    study = optuna.create_study(study_name=state.metadata.name, directions=directions)
    for number, trial_state in sorted(state.trials.items()):
        if not trial_state.trial.is_candidate:
            continue
        metrics = compute_trial_metrics(trial_state, spec, spec.objective_threat, "search")
        values = [axis.get_value(metrics), metrics.leakage_fraction] if metrics and metrics.conclusive else None
        params = {k: v for k, v in trial_state.trial.params.items() if k in space and is_in_domain(v, spec.search[k])}
        incomplete_state = TrialState.FAIL if trial_state.failure or metrics else TrialState.RUNNING
        trial = create_trial(
            state=TrialState.COMPLETE if values else incomplete_state,
            values=values,
            params=params,
            distributions={name: space[name] for name in params},
            user_attrs={"trial": number, "origin": trial_state.trial.origin, "audit": metrics and metrics.audit},
        )
        study.add_trial(trial)
    return study


def _round_value(value: ParamValue, domain: Domain) -> ParamValue:
    """Round a float to three significant digits, which are easier to read and to retype."""
    rounded = float(f"{value:.3g}") if isinstance(value, float) and isinstance(domain, Range) else value
    return rounded if is_in_domain(rounded, domain) else value
