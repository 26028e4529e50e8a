"""Compares the values of a spec's `sampler` on standard test problems, which share no constant with Funnel's prior.

    python benchmarks/samplers.py [--trials N] [--seeds N]

Each problem maps the unit cube to two objectives in [0, 1], which stand for 1 − SSIM and the leakage fraction.
"""

import argparse
import math
import statistics
from collections.abc import Callable

from experiment import print_table

from funnel.sweep.analysis.pareto import Point, compute_hypervolume
from funnel.sweep.search.study import TrialObservation, suggest_params
from funnel.sweep.spec.loader import load_spec
from funnel.sweep.spec.model import SIGNAL_SHARE_PARAM

SAMPLERS = ("hypervolume", "gp", "tpe", "random")
UNDEFENDED_POINT = (1.0, 1.0)  # adds no hypervolume
ARGUMENTS = [f"model.encoder.args.x{index}" for index in range(4)]  # the prior knows nothing about these
KNOWN_PARAMS = [SIGNAL_SHARE_PARAM, "w", "alpha", "eve_snr_db"]  # it expects a higher share to raise SSIM

type Problem = Callable[..., Point]


def evaluate_zdt(exponent: float, first: float, *others: float) -> Point:
    """ZDT1 or ZDT2 (Zitzler, Deb and Thiele, 2000), scaled, with the optimum of `others` moved inside the cube."""
    penalty = 1 + 9 * statistics.fmean((value - 0.35) ** 2 for value in others)
    return first, min(1, penalty * (1 - (first / penalty) ** exponent) / 2)


def evaluate_branin_currin(a: float, b: float) -> Point:
    """The problem of Belakaria et al. (2019), scaled."""
    x, y = 15 * a - 5, 15 * b
    branin = (
        (y - 5.1 / 4 * (x / math.pi) ** 2 + 5 * x / math.pi - 6) ** 2 + 10 * (1 - 1 / 8 / math.pi) * math.cos(x) + 10
    )
    currin = (
        (1 - math.exp(-1 / (2 * b)))
        * (2300 * a**3 + 1900 * a**2 + 2092 * a + 60)
        / (100 * a**3 + 500 * a**2 + 4 * a + 20)
    )
    return min(1, branin / 100), min(1, currin / 14)


def evaluate_fonseca_fleming(*quantiles: float) -> Point:
    """The problem of Fonseca and Fleming (1995), on [−2, 2] in each variable."""
    offset = len(quantiles) ** -0.5
    first, second = (1 - math.exp(-sum((4 * q - 2 + sign * offset) ** 2 for q in quantiles)) for sign in (-1, 1))
    return first, second


PROBLEMS: dict[str, tuple[Problem, list[str]]] = {
    "ZDT1": (lambda *x: evaluate_zdt(0.5, *x), ARGUMENTS),
    "ZDT2": (lambda *x: evaluate_zdt(2, *x), ARGUMENTS),
    "Branin-Currin": (evaluate_branin_currin, ARGUMENTS[:2]),
    "Fonseca-Fleming": (evaluate_fonseca_fleming, ARGUMENTS[:3]),
    "ZDT1, contradicting the prior": (lambda *x: evaluate_zdt(0.5, *x), KNOWN_PARAMS),
}


def run_search(problem: Problem, names: list[str], sampler: str, seed: int, trial_count: int) -> float:
    """Return the hypervolume after `trial_count` sequential trials."""
    search = {name: {"low": 0.001, "high": 1.0} for name in names}
    spec = load_spec({"model": {"encoder": "unused:Encoder"}, "search": search, "sampler": sampler, "seed": seed})
    observations = [TrialObservation({}, *UNDEFENDED_POINT)]
    for _ in range(trial_count):
        params = suggest_params(spec, 0, observations)
        distortion, leakage = problem(*(params[name] for name in names))
        observations.append(TrialObservation(params, 1 - distortion, leakage))
    return compute_hypervolume({index: item[1:] for index, item in enumerate(observations)}, (0, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()

    def format_cell(problem: Problem, names: list[str], sampler: str) -> str:
        values = [run_search(problem, names, sampler, seed, args.trials) for seed in range(args.seeds)]
        return f"{statistics.fmean(values):.3f} ± {statistics.stdev(values):.3f}"

    rows = ([name, *(format_cell(*problem, sampler) for sampler in SAMPLERS)] for name, problem in PROBLEMS.items())
    print_table(["problem", *SAMPLERS], rows)


if __name__ == "__main__":
    main()
