"""Training, auditing and Markdown tables for the benchmarks, with links and results cached in an output directory.

A second run of a script resumes the first, and concurrent runs on one directory divide the work between them.
"""

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from subprocesses import run_command

from funnel.audit.auditor import AuditCondition, LeakageAuditor
from funnel.audit.calibration import Predictions
from funnel.audit.classifier import load_or_train_classifier
from funnel.audit.quality import QualityEvaluator
from funnel.audit.results import AttackResult, Quality, Score
from funnel.audit.settings import AuditSettings, WiretapChannel
from funnel.channels.settings import ChannelSettings
from funnel.data.dataset import Dataset
from funnel.models.device import configure_malloc, get_default_device, has_bfloat16
from funnel.models.link import Link
from funnel.models.weights import load_weights, serialize_weights
from funnel.training.minimax import MinimaxGame
from funnel.training.settings import TrialConfig
from funnel.training.task import run_task
from funnel.training.trainer import Trainer

type Metrics = dict[str, float]

# The papers' setting.
RAYLEIGH = ChannelSettings(kind="rayleigh")
BOB_SNR_DB, EVE_SNR_DB = 20.0, 15.0

SEARCH_IMAGE_COUNT = 200  # an audit scores the search split, but the benchmarks report only the test split


def load_or_compute(path: Path, compute: Callable[[], dict], timeout: float = -1) -> dict:
    """Return the JSON at `path`, which the first process to lock it computes. `timeout` applies to the lock."""
    with FileLock(f"{path}.lock", timeout):
        if not path.exists():
            path.write_text(json.dumps(compute()))
        return json.loads(path.read_text())


def run_baseline_sweep(
    npz_path: Path, directory: Path, device: torch.device, worker_count: int
) -> tuple[list[Path], float]:
    """Run `baseline.py sweep` in `directory` unless it has finished there. Return its bundles and its CPU seconds."""
    sweep_directory = directory / "sweep"
    script, precisions = [sys.executable, Path(__file__).with_name("baseline.py")], [[], ["--amp"]]

    def time_step(options: list[str]) -> float:
        command = [*script, "step", npz_path, "--device", device.type, "--batch=64", "--eves=2"]  # a typical trial
        return float(run_command(command + options)["stdout"])

    def run_sweep() -> dict:
        shutil.rmtree(sweep_directory, ignore_errors=True)  # the baseline cannot resume
        precision = min(precisions, key=time_step) if has_bfloat16(device) else []
        options = ["--device", device.type, "--workers", worker_count, *precision]
        return run_command([*script, "sweep", npz_path, sweep_directory, *options])

    cpu_seconds = load_or_compute(directory / "training.json", run_sweep)["cpu_seconds"]
    return sorted(path.parent for path in sweep_directory.glob("*/link.json")), cpu_seconds


@dataclass(frozen=True)
class AuditOutput:
    attacks: list[AttackResult]
    predict_test_split: Callable[[], Predictions]  # runs the trained attackers

    @property
    def best_score(self) -> Score:
        """The score on the test split of the attacker that extracts the most bits."""
        return max((attack.scores["test"] for attack in self.attacks), key=lambda score: score.bits.value)


class Experiment:
    """Trains and audits links on a `dataset` with one secret, on one thread."""

    def __init__(self, output_directory: Path, dataset: Dataset):
        self.output_directory, self.device = output_directory, get_default_device()
        self.dataset = replace(dataset, search=dataset.search.take_first(SEARCH_IMAGE_COUNT))
        output_directory.mkdir(parents=True, exist_ok=True)
        torch.set_num_threads(1)
        configure_malloc()

    def collect_results[K](self, jobs: dict[K, Callable[[], dict]]) -> dict[K, dict]:
        """Return the result of each job, cached under its key. Jobs that another process has locked come last."""
        paths = {key: self.output_directory / f"{key}.json" for key in jobs}
        for key, job in jobs.items():
            with suppress(Timeout):
                load_or_compute(paths[key], job, timeout=0)
        return {key: load_or_compute(paths[key], job) for key, job in jobs.items()}

    def load_or_train_game(self, name: str, config: TrialConfig, initial_link: Link | None = None) -> MinimaxGame:
        """Return the frozen link and training adversaries of `config`, cached under `name`."""
        path = self.output_directory / f"{name}.safetensors"
        with FileLock(f"{path}.lock"):
            if not path.exists():
                initial_weights = serialize_weights(initial_link.networks) if initial_link else None
                game = run_task(Trainer(config, self.dataset, self.device, initial_weights)).game
                path.write_bytes(serialize_weights(_list_networks(game)))
        game = MinimaxGame(config, self.dataset, self.device)
        load_weights(_list_networks(game).eval().requires_grad_(False), path.read_bytes())
        return game

    def run_audit(
        self,
        link: Link,
        settings: AuditSettings,
        channel: ChannelSettings = RAYLEIGH,
        eve_snr_db: float = EVE_SNR_DB,
        eve_count: int = 1,
        seed: int = 0,
    ) -> AuditOutput:
        """Audit `link` against `eve_count` colluding Eves who know the gains. Bob and the Eves use `channel`."""
        auditor = LeakageAuditor(
            link,
            conditions=[
                AuditCondition(channel, WiretapChannel(channel, (eve_snr_db,) * eve_count, knows_channel=True))
            ],
            dataset=self.dataset,
            settings=settings,
            classifier_weights=[load_or_train_classifier(self.dataset, 0, settings.classifier_steps, self.device)],
            device=self.device,
            seed=seed,
        )
        attacks = run_task(auditor)[0].attacks
        attackers = [trainer.network for trainer in auditor.attack_stages[0]]
        batches = auditor.scorers[0].iterate_predictions(attackers, auditor.eavesdroppers[0].observe, "test")
        return AuditOutput(attacks, lambda: Predictions.concatenate(batches))

    def evaluate_quality(self, link: Link, channel: ChannelSettings = RAYLEIGH, snr_db: float = BOB_SNR_DB) -> Quality:
        return QualityEvaluator(link, channel, snr_db, self.device).evaluate_split(self.dataset.test)

    def evaluate_link(self, link: Link, settings: AuditSettings, eve_count: int = 1, seed: int = 0) -> Metrics:
        """Return Bob's SSIM and the audited leakage in the papers' setting."""
        score = self.run_audit(link, settings, eve_count=eve_count, seed=seed).best_score
        return summarize_link(self.evaluate_quality(link), score)


def summarize_link(quality: Quality, score: Score) -> Metrics:
    return {
        "ssim": quality.ssim.value,
        "ssim_p5": quality.ssim_p5.value,
        "leakage_bits": score.bits.value,
        "best_tenth_bits": score.best_tenth_bits.value,
    }


def _list_networks(game: MinimaxGame) -> torch.nn.ModuleList:
    return torch.nn.ModuleList([game.link.networks, game.adversaries])


def format_mean(values: Sequence[float], digits: int = 3) -> str:
    """Return the mean of `values` and, if there are several, ± half their range."""
    mean = f"{np.mean(values):.{digits}f}"
    return f"{mean} ± {np.ptp(values) / 2:.{digits}f}" if len(values) > 1 else mean


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for cells in [columns, ["---"] * len(columns), *rows]:
        print(f"| {' | '.join(map(str, cells))} |")
    print(flush=True)
