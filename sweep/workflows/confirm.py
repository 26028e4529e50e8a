"""Runs the rounds of a confirmation audit in this process, and stores them in the sweep directory."""

import time
from functools import cache
from pathlib import Path

import numpy as np

from funnel.channels.measured import cache_measured_gains, get_gains_cache_path
from funnel.core.custom import list_class_names
from funnel.core.errors import FunnelError, InputError
from funnel.data.dataset import Dataset, get_dataset_directory
from funnel.data.duplicates import has_duplicates_across_splits
from funnel.data.loader import load_dataset
from funnel.data.similarity import identify_images
from funnel.models.device import configure_malloc
from funnel.sweep.analysis.constraints import PendingConfirmation
from funnel.sweep.analysis.selection import AuditRequiredError
from funnel.sweep.execution.context import JobContext
from funnel.sweep.execution.job_runner import JobRunner
from funnel.sweep.execution.threads import limit_threads
from funnel.sweep.reporting.progress import show_progress
from funnel.sweep.scheduling.confirmation import build_confirmation_job
from funnel.sweep.scheduling.jobs import Job
from funnel.sweep.scheduling.scheduler import JobScheduler
from funnel.sweep.state.repository import SweepState
from funnel.sweep.workflows.device import select_device
from funnel.training.task import run_steps


def run_confirmation_round(state: SweepState, pending: PendingConfirmation, trust: bool) -> None:
    """Run the round that `pending` asks for, from its checkpoint if it has one, and add its result to `state`."""
    trial_state = state.trials[pending.trial]
    job = build_confirmation_job(trial_state, state.spec.wiretaps[pending.threat], state.spec)
    assert job
    if not trust and (
        classes := trial_state.trial.recipe.link_classes | job.settings.custom_classes | list_class_names(*job.wiretaps)
    ):
        raise InputError(f"confirming trial {pending.trial} runs {min(classes)}, which can execute code: pass `trust`")
    context = JobContext(state.storage, state.metadata, time.time() - state.elapsed_seconds, holds_lock=False)
    try:
        _cache_inputs(state, trust)
        context.check_write_access()
    except (InputError, OSError) as error:
        problem = f"trial {pending.trial} needs a confirmation audit, which cannot run here ({error})"
        raise AuditRequiredError(f"{problem}. On a machine with the data and write access", pending.trial) from error
    _validate_splits(get_dataset_directory(state.metadata.data.fingerprint))

    configure_malloc()
    dataset, device = context.open_dataset(), select_device(state.spec.resources)
    descriptions: list[tuple[Job, str]] = [
        *((other, f"training {other}") for other in JobScheduler(state).list_pending_classifier_jobs(job.settings)),
        (job, f"confirming trial {pending.trial} against {pending.threat}: {job.settings.steps:,} more steps"),
    ]
    for next_job, description in descriptions:
        with show_progress(description) as update_bar, limit_threads(update_bar) as on_progress:
            run_steps(JobRunner(context, dataset, device).iterate_job(next_job), on_progress)
    if job.output_key not in state.refresh().trials[pending.trial].audits:
        raise FunnelError(f"the files of trial {pending.trial} changed during its confirmation; run the pick again")


@cache
def _validate_splits(directory: Path) -> None:
    """Raise `InputError` if the splits of the dataset in `directory` share images, as those of release 0.1.0 can."""
    splits = {name: np.arange(len(split)) for name, split in Dataset.open(directory).splits.items()}
    if has_duplicates_across_splits(splits, identify_images(directory / f"{name}_images.npy" for name in splits)):
        raise InputError("the sweep's splits share copies of images, which hides leakage; run it in a new directory")


def _cache_inputs(state: SweepState, trust: bool) -> None:
    """Put the sweep's data and measured gains into this machine's cache, or raise `InputError`."""
    spec, fingerprint = state.spec, state.metadata.data.fingerprint
    try:
        Dataset.open(get_dataset_directory(fingerprint))
    except OSError:
        if spec.data.source == "cifar10":  # only a spec that the user passes may cause a download
            raise InputError("CIFAR-10 is not in this machine's cache") from None
        if spec.data.runs_code and not trust:
            raise InputError(
                f"loading the data runs {spec.data.source}, which can execute code: pass `trust`"
            ) from None
        if load_dataset(spec.data).fingerprint != fingerprint:
            raise InputError("the data has changed since the sweep, or an earlier release misread it") from None
    for channel in spec.channels:
        is_missing = channel.gains and not get_gains_cache_path(channel).exists()
        if is_missing and cache_measured_gains(channel, spec.link.antennas) != channel:
            raise InputError(f"{channel.gains} has changed since the sweep")
