"""Counts the trials that Funnel's sampler needs on `quick` to reach the final hypervolume of Optuna's samplers.

    python benchmarks/search.py OUT [--table N] [--trials N] [--seeds N]

A real sweep for each sampler and seed would take hours. Instead, `--table` trials at quasi-random parameters are
trained and fully audited once, and the samplers query a surrogate fitted to them. The surrogate is a tree ensemble,
so it does not favour the Gaussian processes of Funnel's sampler.
"""

import argparse
import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import optuna
from experiment import Experiment, Metrics, print_table
from scipy.stats.qmc import Sobol
from sklearn.ensemble import ExtraTreesRegressor

from funnel.audit.quality import score_mean_image
from funnel.data.dataset import compute_entropy_bits
from funnel.data.loader import load_dataset
from funnel.sweep.analysis.pareto import Point, compute_hypervolume
from funnel.sweep.search.space import build_search_space, decode_quantile, encode_value
from funnel.sweep.search.study import TrialObservation, suggest_params
from funnel.sweep.spec.loader import load_spec
from funnel.sweep.spec.model import Params, Spec

OPTUNA_SAMPLERS = {
    "random": optuna.samplers.RandomSampler,
    "TPE": partial(optuna.samplers.TPESampler, n_startup_trials=6),
    "NSGA-II": partial(optuna.samplers.NSGAIISampler, population_size=6),
}

type Objective = Callable[[Params], Point]


def sample_sobol_params(spec: Spec, count: int) -> list[Params]:
    space = build_search_space(spec)
    quantiles = Sobol(len(space), rng=0).random_base2(math.ceil(math.log2(count)))[:count]
    return [
        {name: decode_quantile(space[name], quantile) for name, quantile in zip(space, row, strict=True)}
        for row in quantiles.tolist()
    ]


def evaluate_trials(experiment: Experiment, spec: Spec, trial_params: list[Params]) -> list[Point]:
    """Return the SSIM and leakage fraction of the undefended link, and then of each of `trial_params`."""
    undefended = experiment.load_or_train_game("0", spec.build_trial_config().to_undefended()).link

    def evaluate_trial(number: int) -> Metrics:
        if number == 0:
            return experiment.evaluate_link(undefended, spec.audit)
        game = experiment.load_or_train_game(str(number), spec.build_trial_config(trial_params[number - 1]), undefended)
        return experiment.evaluate_link(game.link, spec.audit)

    results = experiment.collect_results({n: partial(evaluate_trial, n) for n in range(len(trial_params) + 1)})
    entropy_bits = compute_entropy_bits(experiment.dataset.test.labels[:, 0])
    return [(metrics["ssim"], metrics["leakage_bits"] / entropy_bits) for metrics in results.values()]


def fit_surrogate(spec: Spec, trial_params: list[Params], points: list[Point]) -> Objective:
    space = build_search_space(spec)

    def encode_params(params: Params) -> list[float]:
        return [feature for name, distribution in space.items() for feature in encode_value(distribution, params[name])]

    regressor = ExtraTreesRegressor(50, random_state=0).fit(list(map(encode_params, trial_params)), points)
    return lambda params: tuple(regressor.predict([encode_params(params)])[0].tolist())


def run_funnel_search(spec: Spec, objective: Objective, undefended: Point, mean_image_ssim: float) -> Iterator[Point]:
    observations = [TrialObservation({}, *undefended)]
    while True:
        params = suggest_params(spec, mean_image_ssim, observations)
        point = objective(params)
        observations.append(TrialObservation(params, *point))
        yield point


def run_optuna_search(spec: Spec, objective: Objective, sampler: optuna.samplers.BaseSampler) -> Iterator[Point]:
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)
    while True:
        trial = study.ask(build_search_space(spec))
        study.tell(trial, point := objective(trial.params))
        yield point


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path, metavar="OUT")
    parser.add_argument("--table", type=int, default=64)
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    spec = load_spec("quick")
    experiment = Experiment(args.output_directory, load_dataset(spec.data))
    trial_params = sample_sobol_params(spec, args.table)
    undefended, *points = evaluate_trials(experiment, spec, trial_params)
    objective = fit_surrogate(spec, trial_params, points)
    mean_image_ssim = score_mean_image(experiment.dataset)

    def compute_mean_history(searches: list[Iterator[Point]]) -> list[float]:
        """Return the mean hypervolume of `searches` after each trial. Each includes the undefended link."""
        runs, reference = [[undefended, *islice(search, args.trials)] for search in searches], (mean_image_ssim, 1)
        return [
            statistics.mean(compute_hypervolume(dict(enumerate(run[: 1 + count])), reference) for run in runs)
            for count in range(1, args.trials + 1)
        ]

    seeds = range(args.seeds)
    history = compute_mean_history(
        [run_funnel_search(replace(spec, seed=seed), objective, undefended, mean_image_ssim) for seed in seeds]
    )
    rows = [["Funnel", f"{history[-1]:.3f}", ""]]
    for name, create_sampler in OPTUNA_SAMPLERS.items():
        target = compute_mean_history([run_optuna_search(spec, objective, create_sampler(seed=s)) for s in seeds])[-1]
        trial_count = next((count for count, hypervolume in enumerate(history, 1) if hypervolume >= target), "never")
        rows.append([name, f"{target:.3f}", trial_count])
    print_table(["sampler", f"hypervolume after {args.trials} trials", "trials that Funnel needs to reach it"], rows)


if __name__ == "__main__":
    main()
