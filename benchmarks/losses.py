"""Compares the audited fronts of the minimax loss `alc` and of `hsic`, with the budget of the spec `quick`.

    python benchmarks/losses.py OUT [--set KEY=VALUE]

Both losses fine-tune one undefended link, at the same values of w and of the signal share.
"""

import argparse
from functools import partial
from pathlib import Path

from experiment import Experiment, Metrics, print_table

from funnel.audit.quality import score_mean_image
from funnel.data.dataset import compute_entropy_bits
from funnel.data.loader import load_dataset
from funnel.sweep.analysis.pareto import compute_hypervolume
from funnel.sweep.spec.loader import load_spec
from funnel.sweep.spec.model import SIGNAL_SHARE_PARAM, Spec

LOSSES = ("alc", "hsic")
WEIGHTS_AND_SHARES = [(0.03, 0.03), (0.3, 0.03), (0.1, 0.005), (1, 0.005)]


def evaluate_loss(experiment: Experiment, spec: Spec, loss: str, w: float, share: float) -> Metrics:
    undefended = experiment.load_or_train_game("0", spec.build_trial_config().to_undefended()).link
    config = spec.build_trial_config({"loss": loss, "w": w, SIGNAL_SHARE_PARAM: share})
    return experiment.evaluate_link(
        experiment.load_or_train_game(f"{loss} {w} {share}", config, undefended).link, spec.audit
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path, metavar="OUT")
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    spec = load_spec("quick", args.set)
    experiment = Experiment(args.output_directory, load_dataset(spec.data))
    keys = [(loss, *values) for values in WEIGHTS_AND_SHARES for loss in LOSSES]
    results = experiment.collect_results({key: partial(evaluate_loss, experiment, spec, *key) for key in keys})
    points = {key: (metrics["ssim"], metrics["leakage_bits"]) for key, metrics in results.items()}
    print_table(
        ["loss", "w", "share", "SSIM", "bits"],
        [[*key, f"{ssim:.3f}", f"{bits:.2f}"] for key, (ssim, bits) in points.items()],
    )
    reference = score_mean_image(experiment.dataset), compute_entropy_bits(experiment.dataset.test.labels[:, 0])
    for losses in (*([loss] for loss in LOSSES), LOSSES):
        area = compute_hypervolume({key: point for key, point in points.items() if key[0] in losses}, reference)
        print(f"hypervolume of {' and '.join(losses)}: {area / reference[1]:.3f}")


if __name__ == "__main__":
    main()
