"""Compares the audited fronts of the defences on one dataset, and the default audit's attackers on three links.

    python benchmarks/methods.py OUT [--data SOURCE] [--seeds N]

It prints its tables, plots the fronts to OUT/fronts.png, and exports the three links to OUT/bundles for rival.py.
"""

import argparse
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from experiment import Experiment, Metrics, format_mean, print_table, run_baseline_sweep
from filelock import FileLock
from matplotlib.figure import Figure

from funnel.audit.quality import score_mean_image
from funnel.audit.scoring import ENSEMBLE
from funnel.audit.settings import AttackerSettings, AuditSettings
from funnel.channels.settings import LinkSettings, SchemeSettings
from funnel.data.dataset import Dataset, compute_entropy_bits
from funnel.data.loader import load_dataset
from funnel.data.settings import DataSettings
from funnel.models.bundle import load_bundle, write_bundle
from funnel.models.device import CPU
from funnel.models.link import Link, restore_link
from funnel.models.weights import serialize_weights
from funnel.sweep.analysis import pareto
from funnel.sweep.reporting.plots import style
from funnel.training.settings import TrainingSettings, TrialConfig

ARTIFICIAL_NOISE = "artificial noise"
LOW_POWER = "trained for less power"
ATTENUATED = "undefended, at less power"
ADVERSARIAL = "their loss on our link"
BASELINE = "the papers' method"
METHODS = (ARTIFICIAL_NOISE, LOW_POWER, ATTENUATED, ADVERSARIAL, BASELINE)

TRAINING = TrainingSettings(steps=800, w=0, alpha=1, eves=1)
SHORT_AUDIT = AuditSettings(attackers=(AttackerSettings(kind="reconstructor"),), steps=300)
DEFAULT_AUDIT = AuditSettings()
BASELINE_WORKER_COUNT = 2  # as in the race; it determines which results the baseline's sampler has seen


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """One link and the number of colluding Eves that it is audited against."""

    method: str
    label: str
    scheme: dict = field(default_factory=dict)  # fields of SchemeSettings
    training: dict = field(default_factory=dict)  # changes to TRAINING
    eve_count: int = 1
    all_seeds: bool = False  # otherwise it runs only with seed 0

    def __repr__(self) -> str:
        name = f"{self.method}, {self.label}"
        return f"{name}, {self.eve_count} colluders" if self.eve_count > 1 else name

    def build_config(self, seed: int) -> TrialConfig:
        link = LinkSettings(scheme=SchemeSettings(**self.scheme))
        return TrialConfig(link=link, training=replace(TRAINING, **self.training), seed=seed)


type Results = dict[Case, list[Metrics]]  # one element for each seed


def create_low_power_case(signal_share: float, method: str = LOW_POWER, **options) -> Case:
    return Case(method, f"share {signal_share}", {"signal_share": signal_share}, **options)


def create_noise_case(
    signal_share: float, method: str = ARTIFICIAL_NOISE, error_db: float = -30, w: float = 0, **options
) -> Case:
    scheme = {"kind": "artificial_noise", "signal_share": signal_share, "estimate_error_db": error_db}
    return Case(method, f"share {signal_share}", scheme, {"steps": 1600, "w": w}, **options)


def create_adversarial_case(w: float, **options) -> Case:
    return Case(ADVERSARIAL, f"w = {w}", training={"steps": 1200, "w": w, "alpha": 0.1, "eves": 2}, **options)


UNDEFENDED = Case(LOW_POWER, "undefended", all_seeds=True)
CASES = [
    UNDEFENDED,
    *(create_low_power_case(share, all_seeds=share == 0.005) for share in (0.1, 0.02, 0.005, 0.002, 0.0007, 0.0002)),
    *(create_noise_case(share, all_seeds=share == 0.012) for share in (0.1, 0.03, 0.012, 0.003)),
    *(create_adversarial_case(w, all_seeds=w == 0.2) for w in (0.002, 0.03, 0.2, 1.5)),
    *(create_low_power_case(share, ATTENUATED) for share in (0.1, 0.02, 0.005)),
    # These are in the table, but on no front.
    create_low_power_case(0.005, f"{LOW_POWER}, with w = 0.1", training={"w": 0.1}),
    create_noise_case(0.03, f"{ARTIFICIAL_NOISE}, with w = 0.1", w=0.1),
    create_noise_case(0.012, f"{ARTIFICIAL_NOISE}, with an error of −20 dB", error_db=-20),
    *(create_noise_case(0.012, eve_count=count) for count in (3, 4)),
    create_low_power_case(0.005, eve_count=3),
]
EXPORTED_CASES = {
    "share-0.02": create_low_power_case(0.02),
    "w-0.2": create_adversarial_case(0.2),
    "share-0.0007": create_low_power_case(0.0007),
}


class DefenseExperiment(Experiment):
    def load_or_train_link(self, case: Case, seed: int) -> Link:
        pretraining_config = TrialConfig(training=TRAINING, seed=seed).to_undefended()
        pretrained = self.load_or_train_game(f"undefended {seed}", pretraining_config).link
        config = case.build_config(seed)
        if case is UNDEFENDED or case.method == ATTENUATED:
            weights = serialize_weights(pretrained.networks)
            return restore_link(weights, config.link, config.model, self.dataset.image_shape, self.device)
        return self.load_or_train_game(f"{case.method}, {case.label}, {seed}", config, pretrained).link

    def evaluate_case(self, case: Case, seed: int) -> Metrics:
        return self.evaluate_link(self.load_or_train_link(case, seed), SHORT_AUDIT, case.eve_count, seed)

    def evaluate_cases(self, seed_count: int) -> Results:
        keys = [(case, seed) for seed in range(seed_count) for case in CASES if case.all_seeds or seed == 0]
        results = self.collect_results({key: partial(self.evaluate_case, *key) for key in keys})
        return {case: [metrics for key, metrics in results.items() if key[0] is case] for case in CASES}

    def evaluate_bundle(self, bundle: Path) -> Metrics:
        return self.evaluate_link(load_bundle(bundle, self.device, trust=True), SHORT_AUDIT)

    def evaluate_baseline(self, npz_path: Path) -> Results:
        bundles, _ = run_baseline_sweep(npz_path, npz_path.parent, self.device, BASELINE_WORKER_COUNT)
        jobs = {Case(BASELINE, f"trial {bundle.name}"): partial(self.evaluate_bundle, bundle) for bundle in bundles}
        return {case: [metrics] for case, metrics in self.collect_results(jobs).items()}

    def audit_and_export(self, name: str) -> dict:
        """Run the default audit on `EXPORTED_CASES[name]`, export the link, and return each attacker's result."""
        case = EXPORTED_CASES[name]
        link, config = self.load_or_train_link(case, seed=0), case.build_config(seed=0)
        audit, ssim = self.run_audit(link, DEFAULT_AUDIT), self.evaluate_quality(link).ssim.value
        cpu_link = restore_link(serialize_weights(link.networks), config.link, config.model, link.image_shape, CPU)
        metadata = {"audit": [{"ssim": ssim, "leakage_bits": audit.best_score.bits.value}]}
        directory = self.output_directory / "bundles" / name
        write_bundle(directory, cpu_link, config.link, config.model, metadata, onnx=False)
        return {
            "ssim": ssim,
            "bits": {attack.attacker: attack.scores["test"].bits.value for attack in audit.attacks},
            "seconds": {attack.attacker: attack.seconds for attack in audit.attacks if attack.attacker != ENSEMBLE},
        }

    def compare_attackers(self) -> None:
        results = self.collect_results({name: partial(self.audit_and_export, name) for name in EXPORTED_CASES})
        seconds = {
            attacker.name: sum(result["seconds"][attacker.name] for result in results.values())
            for attacker in DEFAULT_AUDIT.attackers
        }
        fractions = {attacker: f"{value / sum(seconds.values()):.0%}" for attacker, value in seconds.items()}
        columns = [f"{EXPORTED_CASES[name].label}, SSIM {result['ssim']:.2f}" for name, result in results.items()]
        rows = [
            [attacker, fraction, *(f"{result['bits'][attacker]:.2f}" for result in results.values())]
            for attacker, fraction in (fractions | {ENSEMBLE: ""}).items()
        ]
        print_table(["attacker", "training time", *columns], rows)


def write_baseline_npz(dataset: Dataset, path: Path) -> None:
    """Write `dataset` for the baseline, which trains on every image outside the test split."""
    arrays = {}
    for name, splits in [("train", [dataset.train, dataset.calibration, dataset.search]), ("test", [dataset.test])]:
        images = np.concatenate([split.images for split in splits])
        arrays[f"x_{name}"] = images.transpose(0, 2, 3, 1).repeat(3 // images.shape[1], axis=3)
        arrays[f"y_{name}"] = np.concatenate([split.labels[:, 0] for split in splits])
    with FileLock(f"{path}.lock"):
        if not path.exists():
            np.savez(temporary_path := path.with_suffix(".partial.npz"), **arrays)
            temporary_path.replace(path)


def find_method_front(results: Results, method: str) -> dict[Case, pareto.Point]:
    """Return the SSIM and leakage in bits of the non-dominated cases of `method`, for one Eve and seed 0."""
    points = {
        case: (metrics["ssim"], metrics["leakage_bits"])
        for case, (metrics, *_) in results.items()
        if case.method == method and case.eve_count == 1
    }
    return {case: points[case] for case in pareto.find_front(points)}


def plot_fronts(results: Results, mean_image_ssim: float) -> Figure:
    figure, (axes,) = style.create_figure()
    for index, (method, marker) in enumerate(zip(METHODS, "Do^sv", strict=True)):
        ssim, bits = zip(*find_method_front(results, method).values(), strict=True)
        axes.plot(bits, ssim, color=style.get_color(index), marker=marker, markersize=4, label=method)
    undefended = results[UNDEFENDED][0]
    bits, ssim = [0, undefended["leakage_bits"]], [mean_image_ssim, undefended["ssim"]]
    axes.plot(bits, ssim, "--", color=style.GRAY, linewidth=1, label="dropping images at random")
    axes.set(xlabel="Audited leakage in bits (a lower bound)", ylabel="Bob's SSIM", ylim=(mean_image_ssim, 1))
    axes.legend(frameon=False, fontsize=9, loc="lower right")
    return figure


def print_results(results: Results, mean_image_ssim: float, entropy_bits: float) -> None:
    digits = {name: 3 if name == "ssim" else 2 for name in results[UNDEFENDED][0]}
    rows = [
        [case, *(format_mean([metrics[name] for metrics in runs], digits[name]) for name in digits)]
        for case, runs in results.items()
    ]
    print_table(["link", *digits], rows)
    reference = mean_image_ssim, entropy_bits
    rows = [
        [method, f"{pareto.compute_hypervolume(find_method_front(results, method), reference) / entropy_bits:.2f}"]
        for method in METHODS
    ]
    print_table(["front", "hypervolume (SSIM × fraction of H(S))"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path, metavar="OUT")
    parser.add_argument("--data", default="cifar10")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    dataset = load_dataset(DataSettings(source=args.data))
    experiment = DefenseExperiment(args.output_directory, dataset)
    write_baseline_npz(dataset, npz_path := args.output_directory / "baseline" / "data.npz")
    results = experiment.evaluate_cases(args.seeds) | experiment.evaluate_baseline(npz_path)
    mean_image_ssim = score_mean_image(dataset)
    print_results(results, mean_image_ssim, compute_entropy_bits(dataset.test.labels[:, 0]))
    style.save_figure(plot_fronts(results, mean_image_ssim), args.output_directory / "fronts.png")
    experiment.compare_attackers()


if __name__ == "__main__":
    main()
