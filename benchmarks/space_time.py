"""Compares the space-time scheme with `pilots`, and its audit with that of its scalar equivalent.

    python benchmarks/space_time.py OUT [--spec NAME] [--set KEY=VALUE] [--shares SHARE...]

Each link fine-tunes its scheme's undefended link without an adversary, and gets the spec's full audit. The space-time
link has 0.6 times the signal share of its counterpart. The spec must have four antennas and Rayleigh fading.
"""

import argparse
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

from experiment import EVE_SNR_DB, Experiment, Metrics, print_table, summarize_link

from funnel.channels.settings import ChannelSettings, SchemeSettings
from funnel.data.loader import load_dataset
from funnel.models.link import Link, restore_link
from funnel.models.weights import serialize_weights
from funnel.sweep.spec.loader import load_spec
from funnel.sweep.spec.model import SIGNAL_SHARE_PARAM, Spec

SHARE_RATIO = 0.6  # gives about the leakage of `pilots`
RATE_GAIN_DB = 10 * math.log10(4 / 3)
EQUIVALENT_CHANNEL = ChannelSettings(kind="nakagami", m=4)


def load_or_train_link(experiment: Experiment, spec: Spec, scheme: str, share: float) -> Link:
    config = spec.build_trial_config({"link.scheme.kind": scheme})
    undefended = experiment.load_or_train_game(scheme, config.to_undefended()).link
    config = spec.build_trial_config({"link.scheme.kind": scheme, SIGNAL_SHARE_PARAM: share, "w": 0})
    return experiment.load_or_train_game(f"{scheme} {share}", config, undefended).link


def evaluate_scheme(experiment: Experiment, spec: Spec, scheme: str, share: float) -> Metrics:
    return experiment.evaluate_link(load_or_train_link(experiment, spec, scheme, share), spec.audit)


def evaluate_scalar_equivalent(experiment: Experiment, spec: Spec, share: float) -> Metrics:
    """Put the space-time link's weights on one antenna, with three quarters of the symbols and Nakagami-4 fading."""
    link, scheme = load_or_train_link(experiment, spec, "space_time", share), SchemeSettings(signal_share=share)
    settings = replace(
        spec.link,
        scheme=scheme,
        antennas=1,
        bandwidth_ratio=(link.encoder.scheme.payload_length + scheme.pilots) / math.prod(link.image_shape),
        bob_snr_db=spec.link.bob_snr_db + RATE_GAIN_DB,
    )
    link = restore_link(serialize_weights(link.networks), settings, spec.model, link.image_shape, experiment.device)
    score = experiment.run_audit(link, spec.audit, EQUIVALENT_CHANNEL, EVE_SNR_DB + RATE_GAIN_DB).best_score
    quality = experiment.evaluate_quality(link, EQUIVALENT_CHANNEL, settings.bob_snr_db)
    return summarize_link(quality, score)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path, metavar="OUT")
    parser.add_argument("--spec", default="cifar10")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--shares", type=float, nargs="+", default=[0.005, 0.0007], help="of the scheme pilots")
    args = parser.parse_args()
    spec = load_spec(args.spec, args.set)
    experiment, jobs = Experiment(args.output_directory, load_dataset(spec.data)), {}
    for share in args.shares:
        lower_share = round(SHARE_RATIO * share, 6)
        jobs[f"space_time, share {lower_share}"] = partial(evaluate_scheme, experiment, spec, "space_time", lower_share)
        if share == args.shares[0]:
            jobs["its scalar equivalent"] = partial(evaluate_scalar_equivalent, experiment, spec, lower_share)
        jobs[f"pilots, share {share}"] = partial(evaluate_scheme, experiment, spec, "pilots", share)
    results = experiment.collect_results(jobs)
    rows = [[name, *(f"{value:.3f}" for value in metrics.values())] for name, metrics in results.items()]
    print_table(["link", *next(iter(results.values()))], rows)


if __name__ == "__main__":
    main()
