"""The driver: validates the spec, locks the sweep directory, and runs jobs on Ray until none is pending."""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial

import torch

from funnel.core.errors import FunnelError, InputError
from funnel.data.dataset import Dataset
from funnel.models.device import find_gpu_problem
from funnel.sweep.execution.context import JobContext
from funnel.sweep.reporting.progress import console
from funnel.sweep.reporting.sweep_progress import SweepProgress
from funnel.sweep.scheduling.dispatcher import Dispatcher
from funnel.sweep.scheduling.worker_pool import WorkerPool
from funnel.sweep.spec.model import Spec
from funnel.sweep.state import paths
from funnel.sweep.state.repository import SweepState
from funnel.sweep.state.session import open_session, validate_output_directory
from funnel.sweep.storage.base import Storage
from funnel.sweep.tracking.background_sync import BackgroundSync
from funnel.sweep.workflows.baselines import read_baselines, store_baseline
from funnel.sweep.workflows.heartbeat import Heartbeat
from funnel.sweep.workflows.interrupts import defer_signal
from funnel.sweep.workflows.preflight import prepare_inputs, summarize_dataset


def run_sweep(
    spec: Spec,
    storage: Storage,
    address: str | None,
    deadline: float,
    forced_audits: Collection[int],
    retry_failed: bool,
    trust: bool,
) -> SweepState:
    """Run the sweep until it is finished or the monotonic clock reaches `deadline`, and return its state."""
    started_at = time.time()
    address = _resolve_address(address)
    if "/runtime_resources/" in str(storage):
        raise InputError(f"Ray deletes {storage} when its job ends; `out` must be an s3:// URL or an absolute path")
    validate_output_directory(storage)
    spec, dataset, initial_weights = prepare_inputs(spec)
    baselines, summary = read_baselines(spec, dataset.image_shape, trust), summarize_dataset(dataset, spec)
    with open_session(storage, spec, summary, retry_failed, tuple(baseline for baseline, _ in baselines)) as state:
        if unknown_trials := set(forced_audits) - state.trials.keys():
            raise InputError(f"`audit_trials`: there is no trial {min(unknown_trials)}")
        if initial_weights and spec.model.weights_digest:
            prefix = paths.get_imported_weights_prefix(spec.model.weights_digest)
            storage.write(paths.get_weights_key(prefix), initial_weights)
            state.refresh(prefix)
        for baseline, files in baselines:
            store_baseline(storage, baseline, files)
        dispatcher = Dispatcher(state, forced_audits)
        heartbeat = Heartbeat(storage)
        with BackgroundSync(state, lambda: heartbeat.status) as background_sync, heartbeat:
            if dispatcher.find_next_job():
                context = JobContext(storage, state.metadata, started_at - state.elapsed_seconds, trust=trust)
                _run_on_ray(dispatcher, heartbeat, context, dataset, address, deadline)
            with suppress(OSError):  # a worker has already reported that the storage is unavailable
                dispatcher.synchronize_state()
                state.refresh()
            results = [t.result for t in state.trials.values() if t.result and t.trial.origin in ("include", "search")]
            if results and all(result.failure for result in results):
                dispatcher.halt(f"all trials failed. The last: {results[-1].failure}")
            heartbeat.errors = dispatcher.errors
    if errors := dispatcher.errors + background_sync.errors:
        raise FunnelError("\n".join([*errors, f"The finished work is in {storage}."]))
    return state


def _resolve_address(address: str | None) -> str | None:
    """Return the address of the Ray cluster to join, or None for a private instance."""
    address = address or os.environ.get("RAY_ADDRESS")
    if address and "://" in address:
        raise InputError(
            f"the Ray address {address} is for remote clients. On a node, pass host:port or auto as `address`; "
            "from elsewhere, use `ray job submit -- funnel sweep ...`"
        )
    return None if address == "local" else address


def _run_on_ray(
    dispatcher: Dispatcher,
    heartbeat: Heartbeat,
    context: JobContext,
    dataset: Dataset,
    address: str | None,
    deadline: float,
) -> None:
    # Ray is slow to import, and a finished sweep does not need it.
    from funnel.sweep.execution import cluster
    from funnel.sweep.execution.file_transfer import FileTransfer
    from funnel.sweep.execution.tune_backend import run_workers

    state, settings = dispatcher.state, dispatcher.state.spec.resources
    with (
        SweepProgress(dispatcher) as progress,
        cluster.connect_to_ray(address) as is_remote,
        defer_signal() as is_interrupted,
    ):
        has_gpu = cluster.count_gpus() > 0
        if has_gpu and settings.gpus_per_trial is None and not is_remote and not torch.cuda.is_available():
            console.print(f"{find_gpu_problem()}, so this sweep runs on the CPU.")
            has_gpu = False
        elif not has_gpu and settings.gpus_per_trial is None and is_remote:
            console.print(
                "The cluster has no GPU, so this sweep uses none. To wait for one, set resources.gpus_per_trial."
            )
        resources = cluster.get_worker_resources(settings, has_gpu)
        pool = WorkerPool(dispatcher, partial(cluster.count_slots, resources), is_remote)
        if not is_remote:
            if not (slot_count := cluster.count_slots(resources)):
                raise InputError(f"resources: one trial needs {resources}, which is more than this machine has")
            dispatcher.trial_factory.max_trials_before_classifiers = slot_count * settings.jobs_per_worker

        def should_stop() -> bool:
            if status := progress.update(pool.faults.values()):
                heartbeat.status = status
            return is_interrupted() or time.monotonic() > deadline

        cluster.validate_storage_access(context)
        run_workers(pool, context, FileTransfer.upload(state.spec, dataset, is_remote), resources, should_stop)
