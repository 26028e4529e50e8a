"""Measures how soon Funnel reaches the final hypervolume of the baseline's sweep and of stock Ray Tune, on all cores.

    python benchmarks/race.py DATA.npz OUT [--against baseline tune]

write_npz.py writes DATA.npz. Funnel runs first, with an empty cache. The other sweeps' audits find the dataset and the
classifier in that cache, which favours them. Each sweep's result is cached in OUT, so a second run resumes.
"""

import argparse
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
from experiment import Experiment, load_or_compute, print_table, run_baseline_sweep
from subprocesses import FUNNEL, run_command

from funnel.data.dataset import compute_entropy_bits
from funnel.data.loader import load_dataset
from funnel.models.device import CPU
from funnel.sweep.analysis.pareto import compute_hypervolume
from funnel.sweep.analysis.rows import compute_hypervolume_history
from funnel.sweep.execution import RAY_ENVIRONMENT_DEFAULTS
from funnel.sweep.execution.cluster import connect_to_ray
from funnel.sweep.scheduling.jobs import ClassifierJob
from funnel.sweep.search.space import build_search_space
from funnel.sweep.spec.model import Params, Spec
from funnel.sweep.state.repository import SweepState
from funnel.training.task import run_task
from funnel.training.trainer import Trainer

SPEC_NAME = "cifar10"
COMPETITORS = ("baseline", "tune")
CORE_COUNT = os.process_cpu_count()


def measure_worker_cpu_seconds(command: list[object], environment: dict[str, str] | None) -> float:
    """Run the sweep `command`, and return the CPU time of its workers after their imports."""
    initial_seconds, latest_seconds = {}, {}
    with psutil.Popen(list(map(str, command)), env=environment) as driver:
        while driver.poll() is None:
            with suppress(psutil.Error):
                for process in driver.children(recursive=True):
                    if process.pid in initial_seconds or "ImplicitFunc.train" in "".join(process.cmdline()[:1]):
                        latest_seconds[process.pid] = sum(process.cpu_times()[:2])
                        initial_seconds.setdefault(process.pid, latest_seconds[process.pid])
            time.sleep(1)
    if driver.returncode:
        raise SystemExit(f"funnel sweep exited with status {driver.returncode}")
    return sum(latest_seconds.values()) - sum(initial_seconds.values())


def time_sweep(spec: str, directory: Path, overrides: list[str], environment: dict[str, str] | None = None) -> dict:
    """Run Funnel's sweep. All its times are wall-clock seconds since the command was launched."""
    launched_at = time.time()
    worker_seconds = measure_worker_cpu_seconds([FUNNEL, "sweep", spec, "--out", directory, *overrides], environment)
    seconds, state = time.time() - launched_at, SweepState.open(directory)
    timing = state.trials[0].result.timing
    startup_seconds = timing.finished_at - timing.elapsed - launched_at  # before the sweep's clock starts
    history = compute_hypervolume_history(state, "expected")
    classifier_path = directory / ClassifierJob(0, state.spec.audit.classifier_steps).output_key
    return {
        "history": [(startup_seconds + elapsed, hypervolume) for elapsed, hypervolume in history],
        "seconds": seconds,
        "classifier_seconds": classifier_path.stat().st_mtime - launched_at,
        "utilization": worker_seconds / (CORE_COUNT * seconds),
    }


def run_baseline(directory: Path, overrides: list[str], npz_path: Path) -> dict:
    """Run the baseline's sweep and audit its bundles. Its time is its CPU time per core, as if no core were idle."""

    def audit_bundle(bundle: Path) -> dict:
        command = [FUNNEL, "audit", bundle, SPEC_NAME, "--trust", "--format=json", *overrides]
        return load_or_compute(directory / f"audit-{bundle.name}.json", lambda: run_command(command))

    bundles, training_seconds = run_baseline_sweep(npz_path, directory, CPU, CORE_COUNT)
    with ThreadPoolExecutor(CORE_COUNT) as pool:
        audits = list(pool.map(audit_bundle, bundles))
    rows = [json.loads(audit["stdout"])[0] for audit in audits]
    return {
        "points": [(row["ssim"], row["leakage_bits"] / row["entropy_bits"]) for row in rows],
        "seconds": (training_seconds + sum(audit["cpu_seconds"] for audit in audits)) / CORE_COUNT,
    }


def run_tune_trial(params: Params, spec: Spec, directory: Path) -> dict[str, float]:
    """Train a link from scratch for the spec's pretraining and fine-tuning steps together, and audit it fully."""
    experiment, config = Experiment(directory, load_dataset(spec.data)), spec.build_trial_config(params)
    config = config.replace_training(steps=config.training.steps + config.training.pretrain_steps)
    link = run_task(Trainer(config, experiment.dataset, experiment.device)).link
    metrics = experiment.evaluate_link(link, spec.audit)
    entropy_bits = compute_entropy_bits(experiment.dataset.test.labels[:, 0])
    return {"ssim": metrics["ssim"], "leakage_fraction": metrics["leakage_bits"] / entropy_bits}


def run_tune(directory: Path, spec: Spec) -> dict:
    """Run Funnel's trainer and audit under Ray Tune, with Tune's own defaults and `OptunaSearch`."""
    for name in RAY_ENVIRONMENT_DEFAULTS:
        if name.startswith("TUNE_"):
            del os.environ[name]
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    started_at = time.time()
    with connect_to_ray(None):
        objectives = ["ssim", "leakage_fraction"]
        searcher = OptunaSearch(build_search_space(spec), metric=objectives, mode=["max", "min"], seed=0)
        results = tune.Tuner(
            tune.with_parameters(run_tune_trial, spec=spec, directory=directory),
            tune_config=tune.TuneConfig(search_alg=searcher, num_samples=spec.trials),
            run_config=tune.RunConfig(storage_path=str(directory), verbose=0),
        ).fit()
    points = [[result.metrics[name] for name in objectives] for result in results]
    return {"points": points, "seconds": time.time() - started_at}


def print_results(funnel: dict, competitors: dict[str, dict], mean_image_ssim: float) -> None:
    rows = [["funnel", f"{funnel['history'][-1][1]:.3f}", round(funnel["seconds"]), "", ""]]
    for name, result in competitors.items():
        target = compute_hypervolume(dict(enumerate(result["points"])), (mean_image_ssim, 1))
        reached_at = next((seconds for seconds, hypervolume in funnel["history"] if hypervolume >= target), None)
        comparison = [round(reached_at), f"{result['seconds'] / reached_at:.1f}"] if reached_at else ["never", ""]
        rows.append([name, f"{target:.3f}", round(result["seconds"]), *comparison])
    print_table(["sweep", "final hypervolume", "seconds", "Funnel reached it at", "speed-up"], rows)
    print(f"Funnel's workers used {funnel['utilization']:.0%} of the cores' time.")
    print(f"Its classifier was trained after {funnel['classifier_seconds']:.0f} seconds.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("npz_path", type=Path, metavar="DATA.npz")
    parser.add_argument("output_directory", type=Path, metavar="OUT")
    parser.add_argument("--against", nargs="*", choices=COMPETITORS, default=COMPETITORS)
    args = parser.parse_args()
    npz_path, directory = args.npz_path.absolute(), args.output_directory.absolute()
    os.environ |= {"FUNNEL_CACHE": str(directory / "cache"), "OMP_NUM_THREADS": "1"}
    overrides = ["--set", f"data.source={npz_path}", "--set", "threats={expected: {eve_snr_db: 15}}"]
    funnel = load_or_compute(directory / "funnel.json", lambda: time_sweep(SPEC_NAME, directory / "funnel", overrides))
    state = SweepState.open(directory / "funnel")
    runners = {
        "baseline": lambda: run_baseline(directory / "baseline", overrides, npz_path),
        "tune": lambda: run_tune(directory / "tune", state.spec),
    }
    competitors = {name: load_or_compute(directory / f"{name}.json", runners[name]) for name in args.against}
    print_results(funnel, competitors, state.metadata.data.mean_image_ssim)


if __name__ == "__main__":
    main()
