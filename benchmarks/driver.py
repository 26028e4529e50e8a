"""Measures the driver's CPU time per trial, early and late in one long sweep whose workers write synthetic results.

    python benchmarks/driver.py [--trials N]

Ray, Tune, Optuna and the sweep state are real. The MLflow thread is disabled: it uses a bounded fraction of the time.
"""

import argparse
import random
import tempfile
import time
from collections.abc import Iterator
from unittest.mock import patch

from funnel.audit.results import HELD_OUT_SPLITS, AttackResult, AuditResult, Estimate, Quality, Score
from funnel.sweep import api
from funnel.sweep.execution.job_runner import JobRunner
from funnel.sweep.scheduling.jobs import AuditJob, Job, TrainJob
from funnel.sweep.scheduling.trial_factory import TrialFactory
from funnel.sweep.state import paths
from funnel.sweep.state.records import AuditRecord, Timing, TrainingResult, Trial
from funnel.sweep.state.serialization import encode_json

WINDOW_TRIAL_COUNT = 100


def iterate_fake_job(runner: JobRunner, job: Job) -> Iterator[float]:
    """Replace `JobRunner.iterate_job`: write a random result for `job` without any training."""
    yield 1.0
    content = b""
    if isinstance(job, TrainJob | AuditJob):
        rng = random.Random(job.trial.number)
        ssim_value = rng.uniform(0.2, 1)
        ssim, bits = (Estimate(value, value, value) for value in (ssim_value, ssim_value * rng.uniform(1, 2)))
        if isinstance(job, TrainJob):
            runner.storage.write(paths.get_weights_key(job.prefix), b"")
            content = encode_json(TrainingResult(quality=dict.fromkeys(HELD_OUT_SPLITS, Quality(ssim, ssim, ssim))))
        else:
            scores = dict.fromkeys(HELD_OUT_SPLITS, Score(bits, bits, ssim, majority_accuracy=0.25, entropy_bits=2))
            attack = AttackResult("dense", "tint", scores, still_improving=False, seconds=0, confusion=None)
            audit = AuditResult(job.wiretaps[0], [attack], conclusive={"tint": True})
            content = encode_json(AuditRecord(settings=job.settings, audit=audit, timing=Timing()))
    runner.storage.write(job.output_key, content)


def run_fake_worker(config: dict, **arguments: object) -> None:
    from funnel.sweep.execution.worker_process import run_worker_process

    with patch.object(JobRunner, "iterate_job", iterate_fake_job):
        run_worker_process(config, **arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=2000)
    trial_count = parser.parse_args().trials
    if (early_count := trial_count // 10) <= WINDOW_TRIAL_COUNT:
        parser.error(f"--trials must be at least {10 * (WINDOW_TRIAL_COUNT + 1)}")
    cpu_times, write_trial = [], TrialFactory._write_trial

    def write_timed_trial(*arguments: object) -> Trial:
        cpu_times.append(time.process_time())
        return write_trial(*arguments)

    with (
        tempfile.TemporaryDirectory() as directory,
        patch("funnel.sweep.execution.tune_backend.run_worker_process", run_fake_worker),
        patch("funnel.sweep.tracking.background_sync.BackgroundSync._synchronize"),
        patch.object(TrialFactory, "_write_trial", write_timed_trial),
    ):
        api.sweep("quick", directory, trials=trial_count)
    early_ms, late_ms = (
        1000 * (cpu_times[count - 1] - cpu_times[count - 1 - WINDOW_TRIAL_COUNT]) / WINDOW_TRIAL_COUNT
        for count in (early_count, trial_count)
    )
    print(
        f"{early_ms:.0f} ms at {early_count} trials, {late_ms:.0f} ms at {trial_count}: {late_ms / early_ms:.2f} times"
    )


if __name__ == "__main__":
    main()
