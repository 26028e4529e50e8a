"""Times Funnel's training step and the baseline's, alternately, on random images of CIFAR-10's shape.

    python benchmarks/step.py [--device cuda] [--rounds N]

It imports nothing from `funnel.sweep`, so it runs without Ray, Optuna, MLflow or pydantic.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import baseline
import numpy as np
import torch
from subprocesses import run_in_subprocesses
from torch.utils.flop_counter import FlopCounterMode

from funnel.channels.settings import LinkSettings, SchemeSettings
from funnel.data.dataset import Dataset, Secret, Split
from funnel.models.device import CPU, configure_malloc
from funnel.models.settings import ModelSettings
from funnel.training.cuda_graph import capture_step
from funnel.training.data_loader import BatchLoader
from funnel.training.minimax import MinimaxGame
from funnel.training.settings import TrainingSettings, TrialConfig

BATCH_SIZE = 128
CPU_STEPS, GPU_STEPS = 12, 60
IMAGES = np.random.default_rng(0).integers(256, size=(8192, 32, 32, 3), dtype=np.uint8)
LABELS = np.arange(len(IMAGES)) % 10
SPLIT = Split(np.ascontiguousarray(IMAGES.transpose(0, 3, 1, 2)), LABELS[:, None], np.arange(len(IMAGES)))
DATASET = Dataset(SPLIT, SPLIT, SPLIT, SPLIT, (Secret("label", tuple("0123456789")),), "random", Path())


def build_papers_config(batch_size: int, eve_count: int = 3) -> TrialConfig:
    """Return the baseline's link and training settings."""
    training = TrainingSettings(
        batch_size=batch_size, w=0.1, alpha=0.1, eves=eve_count, learning_rate=1e-3, knows_channel=False
    )
    link, model = LinkSettings(scheme=SchemeSettings(kind="plain")), ModelSettings(architecture="deepjscc")
    return TrialConfig(link=link, model=model, training=training)


def time_funnel_step(device: torch.device, steps: int, config: TrialConfig) -> float:
    """Return the median seconds of a step, including the loading of its batch."""
    torch.set_num_threads(1)
    configure_malloc()
    game = MinimaxGame(config, DATASET, device)
    step = capture_step(game.step, device, game.generator)
    batches, durations = BatchLoader(DATASET.train, device).iterate_shuffled(config.training.batch_size, seed=0), []
    for _ in range(baseline.WARM_UP_STEPS + steps):
        started_at = time.perf_counter()
        step(*next(batches)).tolist()  # this synchronises with the device, as the baseline's step does
        durations.append(time.perf_counter() - started_at)
    return statistics.median(durations[baseline.WARM_UP_STEPS :])


def time_baseline_step(device: torch.device, steps: int, npz_path: Path, batch_size: int, amp: bool) -> float:
    arguments = ["step", str(npz_path), f"--device={device.type}", f"--steps={steps}", f"--batch={batch_size}"]
    return baseline.time_step(baseline.build_parser().parse_args([*arguments, "--amp"] if amp else arguments))


def count_step_flops(config: TrialConfig) -> int:
    """Return the floating-point operations of a step with direct convolutions instead of Winograd's."""
    game = MinimaxGame(config, DATASET, CPU)
    with (
        patch("funnel.models.cpu_kernels._supports_input", return_value=False),
        FlopCounterMode(display=False) as counter,
    ):
        game.step(*next(BatchLoader(DATASET.train, CPU).iterate_shuffled(8, seed=0)))
    return counter.get_total_flops()


def run_forked[T](function: Callable[[], T], process_count: int = 1) -> list[T]:
    """Call `function` in new processes, which share the imports but not another measurement's global settings."""
    return run_in_subprocesses(function, process_count, "fork")


def compare_step_times(device: torch.device, npz_path: Path, round_count: int) -> None:
    """Print the ratios of the fastest round's step times."""
    steps = CPU_STEPS if device.type == "cpu" else GPU_STEPS
    configs = {eve_count: build_papers_config(BATCH_SIZE, eve_count) for eve_count in (3, 1, 8)}
    timers = {
        "baseline": partial(time_baseline_step, device, steps, npz_path, BATCH_SIZE, amp=False),
        "baseline --amp": partial(time_baseline_step, device, steps, npz_path, BATCH_SIZE, amp=True),
        **{f"{count} Eves": partial(time_funnel_step, device, steps, config) for count, config in configs.items()},
    }
    rounds = [{name: run_forked(timer)[0] for name, timer in timers.items()} for _ in range(round_count)]
    seconds = {name: min(durations[name] for durations in rounds) for name in timers}
    for name in ("baseline", "baseline --amp"):
        print(f"{name}: {1000 * seconds[name]:.1f} ms, {seconds[name] / seconds['3 Eves']:.2f} times Funnel's step")
    flops = {count: run_forked(partial(count_step_flops, configs[count]))[0] for count in (1, 8)}
    print(f"8 Eves over 1: {seconds['8 Eves'] / seconds['1 Eves']:.2f} in time, {flops[8] / flops[1]:.2f} in FLOPs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    device = torch.device(args.device)
    with tempfile.TemporaryDirectory() as directory:
        npz_path = Path(directory, "data.npz")
        np.savez(npz_path, x_train=IMAGES, y_train=LABELS, x_test=IMAGES, y_test=LABELS)
        compare_step_times(device, npz_path, args.rounds)


if __name__ == "__main__":
    main()
