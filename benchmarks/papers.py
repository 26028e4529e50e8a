"""Tests the two papers' eight claims, attacks their link with stronger networks, and reproduces published PSNRs.

    python benchmarks/papers.py OUT [--data SOURCE] [--budget B] [--seeds N] [--parts claims review psnr]

`--budget` multiplies the training steps. At 1, one seed of `claims` takes 40 minutes of one core. At 260, links train
for as long as in the papers. The part `review` compares the stronger attackers.
"""

import argparse
import math
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
from experiment import Experiment, Metrics, format_mean, print_table
from scipy.spatial import KDTree
from scipy.special import digamma

from funnel.audit.cotrained import score_adversaries
from funnel.audit.quality import QualityEvaluator
from funnel.audit.settings import AttackerSettings, AuditSettings
from funnel.channels.fading import Fading
from funnel.channels.settings import ChannelSettings, LinkSettings, SchemeSettings
from funnel.data.dataset import Dataset
from funnel.data.loader import load_dataset
from funnel.data.settings import DataSettings
from funnel.models.link import Link
from funnel.models.settings import ModelSettings
from funnel.training.minimax import MinimaxGame
from funnel.training.settings import TrainingSettings, TrialConfig

PAPERS_LINK = LinkSettings(scheme=SchemeSettings(kind="plain"))
AWGN_LINK = replace(PAPERS_LINK, channel=ChannelSettings(kind="awgn"), antennas=1)
SNR_GAP_DB = 5  # Bob's SNR minus Eve's

# Changes to the papers' training settings, which are w = 5, α = 0.1, three Eves and ALC.
VARIANTS = {
    "papers": {},
    "w=0": {"secret_weights": {"label": 0}},  # unlike w = 0, this still trains the adversaries
    "w=0.1": {"w": 0.1},
    "alpha=0.01": {"alpha": 0.01},
    "alpha=1": {"alpha": 1},
    "one Eve": {"eves": 1},
    "colluding": {"colluding": True},
    "negative CE": {"loss": "negative_ce"},
    "Marchioro": {"eves": 1, "alpha": 0, "loss": "negative_ce"},
}
# Each case is a variant, the kind of channel that it is tested on, and Bob's SNR in dB.
CASES = [
    *((variant, "rayleigh", 20) for variant in VARIANTS),
    *(("papers", "rayleigh", snr_db) for snr_db in (10, 30)),
    *(("papers", channel_kind, 20) for channel_kind in ("awgn", "nakagami")),
]
# PSNR in dB, by n/k and by SNR in dB. docs/papers.md names the sources.
PUBLISHED_PSNR = {12: {4: 24.4, 7: 25.9, 13: 28.3, 19: 30.0}, 6: {4: 26.1, 7: 28.1, 10: 29.7, 16: 32.5}}

# The attackers' steps are for a budget of 1.
RECONSTRUCTOR = AttackerSettings(kind="reconstructor", steps=150)
ATTACKERS = [
    RECONSTRUCTOR,
    AttackerSettings(kind="resnet18", steps=200),
    AttackerSettings(kind="pretrained", model="facebook/dinov2-small", steps=16),
]
MAX_ATTACKER_BUDGET = 4


def estimate_ksg_bits(points: np.ndarray, labels: np.ndarray, k: int = 5) -> float:
    """Return Ross's KSG estimate of the information between continuous `points` and `labels`. It is not a bound."""
    radii = np.empty(len(points))
    for label in np.unique(labels):
        class_points = points[labels == label]
        radii[labels == label] = KDTree(class_points).query(class_points, k + 1)[0][:, -1]
    neighbor_counts = KDTree(points).query_ball_point(points, radii * (1 + 1e-9), return_length=True) - 1
    class_counts = np.bincount(labels)[labels]
    nats = digamma(len(points)) + digamma(k) - digamma(class_counts).mean() - digamma(neighbor_counts).mean()
    return float(nats / math.log(2))


class PapersExperiment(Experiment):
    def __init__(self, output_directory: Path, dataset: Dataset, budget: float, seed_count: int):
        test_split = dataset.test.take_first(max(2000, int(3000 * budget)))
        super().__init__(output_directory / f"budget-{budget:g}", replace(dataset, test=test_split))
        self.budget, self.seeds, self.full_test_split = budget, range(seed_count), dataset.test

    def scale_steps(self, steps: int) -> int:
        return math.ceil(steps * self.budget)

    def build_audit_settings(self, attacker: AttackerSettings) -> AuditSettings:
        steps = math.ceil(attacker.steps * min(self.budget, MAX_ATTACKER_BUDGET))
        return AuditSettings(attackers=(replace(attacker, steps=steps),))

    def load_or_train_variant(self, variant: str, seed: int) -> MinimaxGame:
        """Train from scratch, as the papers do, but at the higher learning rates that a small budget needs."""
        batch_size = 32 if self.budget < 4 else 128
        training = TrainingSettings(
            steps=self.scale_steps(1200 * 32 // batch_size),
            batch_size=batch_size,
            learning_rate=2e-3,
            eve_learning_rate=1e-3,
            w=5,
            alpha=0.1,
            eves=3,
            knows_channel=False,
        )
        config = TrialConfig(
            link=AWGN_LINK if variant == "Marchioro" else PAPERS_LINK,
            model=ModelSettings(architecture="deepjscc", width=32),
            training=replace(training, **VARIANTS[variant]),
            seed=seed,
        )
        return self.load_or_train_game(f"{variant} {seed}", config)

    def evaluate_case(self, variant: str, channel_kind: str, bob_snr_db: float, seed: int) -> Metrics:
        game, channel = self.load_or_train_variant(variant, seed), ChannelSettings(kind=channel_kind)
        eve_snr_db, eve_count = bob_snr_db - SNR_GAP_DB, 3 if variant == "colluding" else 1
        game.settings = replace(game.settings, eve_snr_db=eve_snr_db)
        game.fading = Fading(channel, game.link.antenna_count, self.device)
        cotrained = score_adversaries(game, self.dataset, game.settings.eve_snr_db)["label"]
        settings = self.build_audit_settings(RECONSTRUCTOR)
        audited = self.run_audit(game.link, settings, channel, eve_snr_db, eve_count).best_score
        return {
            "SSIM": self.evaluate_quality(game.link, channel, bob_snr_db).ssim.value,
            "co-trained accuracy": cotrained.accuracy.value,
            "co-trained bits": cotrained.bits.value,
            "audited accuracy": audited.accuracy.value,
            "audited bits": audited.bits.value,
        }

    def evaluate_claims(self) -> None:
        keys = [(*case, seed) for seed in self.seeds for case in CASES]
        results = self.collect_results({key: partial(self.evaluate_case, *key) for key in keys})
        columns, rows = list(results[keys[0]]), []
        for variant, channel_kind, snr_db in CASES:
            runs = [results[variant, channel_kind, snr_db, seed] for seed in self.seeds]
            cells = (format_mean([metrics[column] for metrics in runs], 2) for column in columns)
            rows.append([variant, f"{channel_kind}, {snr_db} dB", *cells])
        print_table(["link", "tested on", *columns], rows)

    def evaluate_attacker(self, attacker: AttackerSettings) -> Metrics:
        audit = self.run_audit(self.load_or_train_variant("papers", 0).link, self.build_audit_settings(attacker))
        score, predictions = audit.best_score, audit.predict_test_split()
        ksg_bits = estimate_ksg_bits(predictions.logits[:, 0].numpy(), predictions.labels.numpy())
        return {"accuracy": score.accuracy.value, "bits": score.bits.value, "KSG bits": ksg_bits}

    def compare_attackers(self) -> None:
        jobs = {attacker.name: partial(self.evaluate_attacker, attacker) for attacker in ATTACKERS}
        results = self.collect_results(jobs)
        rows = [[name, *(f"{value:.2f}" for value in metrics.values())] for name, metrics in results.items()]
        print_table(["attacker", "accuracy", "bits", "KSG bits"], rows)

    def load_or_train_mse_link(
        self, compression_ratio: int, snr_db: float, steps: int, initial_link: Link | None = None
    ) -> Link:
        """Return Funnel's default architecture at k/n = 1 / `compression_ratio`, trained only for MSE."""
        link = replace(AWGN_LINK, bandwidth_ratio=1 / compression_ratio, bob_snr_db=snr_db)
        learning_rate = 3e-3 if initial_link else 6e-3
        training = TrainingSettings(w=0, alpha=0, steps=self.scale_steps(steps), learning_rate=learning_rate)
        config = TrialConfig(link=link, model=ModelSettings(width=64), training=training)
        return self.load_or_train_game(f"mse {compression_ratio} {snr_db} {steps}", config, initial_link).link

    def evaluate_psnr(self, compression_ratio: int, snr_db: float) -> Metrics:
        """Fine-tune the link of `compression_ratio` for `snr_db`, and return its PSNR with the interval."""
        pretrained = self.load_or_train_mse_link(compression_ratio, 13, 7000)
        link = self.load_or_train_mse_link(compression_ratio, snr_db, 1000, pretrained)
        evaluator = QualityEvaluator(link, AWGN_LINK.channel, snr_db, self.device)
        return asdict(evaluator.evaluate_split(self.full_test_split).psnr)

    def compare_psnr(self) -> None:
        keys = [(ratio, snr_db) for ratio, psnr_by_snr in PUBLISHED_PSNR.items() for snr_db in psnr_by_snr]
        results = self.collect_results({key: partial(self.evaluate_psnr, *key) for key in keys})
        rows = [
            [f"1/{ratio}", snr_db, PUBLISHED_PSNR[ratio][snr_db], "{value:.2f} [{low:.2f}, {high:.2f}]".format(**psnr)]
            for (ratio, snr_db), psnr in results.items()
        ]
        print_table(["k/n", "SNR (dB)", "published PSNR", "Funnel's PSNR"], rows)


def main() -> None:
    parts = {
        "claims": PapersExperiment.evaluate_claims,
        "review": PapersExperiment.compare_attackers,
        "psnr": PapersExperiment.compare_psnr,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path, metavar="OUT")
    parser.add_argument("--data", default="cifar10")
    parser.add_argument("--budget", type=float, default=1)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    dataset = load_dataset(DataSettings(source=args.data))
    experiment = PapersExperiment(args.output_directory, dataset, args.budget, args.seeds)
    for part in args.parts:
        parts[part](experiment)


if __name__ == "__main__":
    main()
