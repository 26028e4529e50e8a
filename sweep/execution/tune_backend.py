"""Runs a worker pool's workers as Ray Tune trials. Each call creates a new `Tuner`, and none is ever restored."""

import io
import logging
import pickle
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from funnel.sweep.execution.cluster import count_slots
from funnel.sweep.execution.context import JobContext
from funnel.sweep.execution.file_transfer import FileTransfer
from funnel.sweep.execution.mailbox import Mailbox
from funnel.sweep.execution.worker_process import run_worker_process
from funnel.sweep.scheduling.worker_pool import WorkerPool

MAX_CLASSIFIER_THREADS = 8  # its batches are too small for more


def run_workers(
    pool: WorkerPool,
    context: JobContext,
    transfer: FileTransfer,
    resources: dict[str, float],
    should_stop: Callable[[], bool],
) -> None:
    """Run workers with `resources` until no job is left, or until `should_stop`, which is polled often, is true."""
    # Every audit waits for the classifier, so on a local instance it also uses the cores that other jobs leave idle.
    classifier_thread_count = 1 if pool.is_remote else min(MAX_CLASSIFIER_THREADS, count_slots({"CPU": 1}))
    on_this_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    mailbox: Any = ray.remote(Mailbox).options(num_cpus=0, scheduling_strategy=on_this_node).remote()
    trainable = tune.with_parameters(
        run_worker_process,
        context=context,
        transfer=transfer,
        mailbox=mailbox,
        classifier_thread_count=classifier_thread_count,
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with (
        tempfile.TemporaryDirectory(prefix="funnel") as tune_directory,
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(io.StringIO()),  # Tune prints a banner at any verbosity
    ):
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([resources])),
            tune_config=tune.TuneConfig(
                search_alg=_PoolSearcher(pool), num_samples=-1, trial_dirname_creator=lambda trial: trial.trial_id
            ),
            run_config=tune.RunConfig(
                storage_path=tune_directory,
                verbose=0,
                callbacks=[_PoolCallback(pool, mailbox)],
                stop=_PollingStopper(lambda: should_stop() or pool.dispatcher.is_finished),
            ),
        ).fit()


class _PickledAsEmpty:
    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles these objects for `Tuner.restore`, which Funnel does not use


class _PoolSearcher(_PickledAsEmpty, tune.search.Searcher):
    """Suggests a Tune trial for each worker that the pool adds."""

    def __init__(self, pool: WorkerPool):
        super().__init__()
        self.pool = pool

    def suggest(self, trial_id: str) -> dict[str, str] | None:
        return {"worker_id": trial_id} if self.pool.add_worker(trial_id) else None

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """Do nothing: unlike a searcher, `_PoolCallback` is given a crashed worker's traceback."""


class _PoolCallback(_PickledAsEmpty, tune.Callback):
    """Passes Tune's events to the pool, and the pool's replies to the workers."""

    def __init__(self, pool: WorkerPool, mailbox: Any):
        self.pool, self.mailbox = pool, mailbox

    def on_trial_result(self, iteration: int, trials: list[Trial], trial: Trial, result: Any, **info: Any) -> None:
        reply = pickle.dumps(self.pool.handle_report(result["report"]))
        ray.get(self.mailbox.put.remote(trial.trial_id, reply))

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.pool.remove_worker(trial.trial_id)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.pool.remove_worker(trial.trial_id, str(trial.get_error()))


class _PollingStopper(_PickledAsEmpty, tune.Stopper):
    """Stops all of Tune's trials when `should_stop` is true."""

    def __init__(self, should_stop: Callable[[], bool]):
        self.should_stop = should_stop

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.should_stop()
