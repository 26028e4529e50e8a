"""The function of a Ray Tune trial, which runs one worker. It imports nothing that only the driver needs."""

import gc
import pickle
import socket
from typing import Any

import ray
from ray import tune

from funnel.sweep.execution.context import JobContext
from funnel.sweep.execution.file_transfer import FileTransfer
from funnel.sweep.execution.local_ray import restore_user_home
from funnel.sweep.scheduling.jobs import Job
from funnel.sweep.scheduling.messages import WorkerIdentity


def run_worker_process(
    config: dict[str, Any], context: JobContext, transfer: FileTransfer, mailbox: Any, classifier_thread_count: int
) -> None:
    restore_user_home()
    gc.set_threshold(100_000)  # garbage collection would take a third of the time that PyTorch takes to import
    from funnel.sweep.execution.worker import Worker

    worker_id, gpu_ids, node_id = config["worker_id"], ray.get_gpu_ids(), ray.get_runtime_context().get_node_id()
    identity = WorkerIdentity(
        id=worker_id,
        node=f"{socket.gethostname()} ({ray.util.get_node_ip_address()})",
        device_id=f"{node_id} {gpu_ids}",
    )
    worker = Worker(identity, context, transfer.download, bool(gpu_ids), classifier_thread_count)
    jobs: list[Job] | None = []
    while jobs is not None:
        tune.report({"report": worker.run_interval(jobs)})  # this returns after the driver has put its reply
        jobs = pickle.loads(ray.get(mailbox.take.remote(worker_id)))
