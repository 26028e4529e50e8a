"""Measures the training runs per GPU-hour of Funnel and of the baseline, on random images of CIFAR-10's shape.

    python benchmarks/throughput.py [--baseline PROCESSES...] [--funnel PROCESSESxJOBS...] [--link papers|default]

A run is that of the baseline's sweep: the papers' link, three adversaries, and 2,000 steps of 64 images. With
`--link default`, Funnel's is that of `TrialConfig()` instead. The script runs without Ray, Optuna, MLflow or pydantic.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import baseline
import numpy as np
import torch
from step import DATASET, IMAGES, LABELS, build_papers_config, run_forked

from funnel.training.interleaver import Interleaver, reserve_hardware_queues
from funnel.training.settings import TrialConfig
from funnel.training.task import iterate_task
from funnel.training.trainer import Trainer

WARM_UP_STEPS, TIMED_SECONDS = 8, 3
barrier = None  # the forked processes of one measurement inherit it


def measure_rate(advance: Callable[[], int]) -> float:
    """Return the steps per second of `advance`, which returns its steps so far, once all processes have warmed up."""
    while (initial_count := advance()) < WARM_UP_STEPS:
        pass
    torch.cuda.synchronize()
    barrier.wait()
    started_at = time.perf_counter()
    while time.perf_counter() - started_at < TIMED_SECONDS:
        count = advance()
    torch.cuda.synchronize()
    return (count - initial_count) / (time.perf_counter() - started_at)


def measure_baseline_rate(npz_path: Path, amp: bool) -> float:
    arguments = ["step", str(npz_path), "--device=cuda", f"--batch={baseline.SWEEP_BATCH_SIZE}", *["--amp"] * amp]
    game = baseline.MinimaxGame(baseline.build_parser().parse_args(arguments), 0.1, 0.1, 15.0, eve_count=3)
    steps = (count for count, batch in enumerate(game.iterate_batches(), 1) if game.step(*batch) is not None)
    return measure_rate(partial(next, steps))


def measure_funnel_rate(config: TrialConfig, job_count: int) -> float:
    torch.set_num_threads(1)
    device = torch.device("cuda")
    trainers = [Trainer(config.replace_training(steps=10**6), DATASET, device) for _ in range(job_count)]
    torch.cuda.synchronize()
    interleaver = Interleaver(device, job_count)
    for index, trainer in enumerate(trainers):
        interleaver.add(index, iterate_task(trainer))

    def advance() -> int:
        for error in interleaver.advance().values():
            raise error
        return min(trainer.completed_steps for trainer in trainers)

    while advance() < WARM_UP_STEPS:
        pass
    return measure_rate(lambda: advance() and sum(trainer.completed_steps for trainer in trainers))


def report_runs(name: str, measure: Callable[[], float], process_count: int, run_steps: int) -> float:
    """Print and return the runs per hour of `process_count` processes that each call `measure`."""
    global barrier
    barrier = multiprocessing.get_context("fork").Barrier(process_count, timeout=60)
    run_count = 3600 * sum(run_forked(measure, process_count)) / run_steps
    print(f"{name}, {process_count} processes: {run_count:.0f} runs per GPU-hour", flush=True)
    return run_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--baseline", type=int, nargs="*", default=[2, 4, 8])
    parser.add_argument("--funnel", nargs="*", default=["4x1", "1x8", "1x16"])
    parser.add_argument("--link", choices=["papers", "default"], default="papers")
    args = parser.parse_args()
    reserve_hardware_queues()
    config = build_papers_config(baseline.SWEEP_BATCH_SIZE).replace_training(steps=baseline.SWEEP_STEPS)
    config = config if args.link == "papers" else TrialConfig()
    with tempfile.TemporaryDirectory() as directory:
        npz_path = Path(directory, "data.npz")
        np.savez(npz_path, x_train=IMAGES, y_train=LABELS, x_test=IMAGES, y_test=LABELS)
        baseline_runs = [
            report_runs(
                f"baseline{' --amp' * amp}", partial(measure_baseline_rate, npz_path, amp), count, baseline.SWEEP_STEPS
            )
            for count in args.baseline
            for amp in (False, True)
        ]
    for process_count, job_count in (map(int, layout.split("x")) for layout in args.funnel):
        measure = partial(measure_funnel_rate, config, job_count)
        run_count = report_runs(f"Funnel with {job_count} jobs", measure, process_count, config.training.steps)
        if baseline_runs:
            print(f"  {run_count / max(baseline_runs):.1f} times the best baseline")


if __name__ == "__main__":
    main()
