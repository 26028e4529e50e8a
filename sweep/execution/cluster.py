"""Connects to Ray, counts the workers that the cluster can run, and checks that its nodes can reach the storage."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from funnel.core.errors import InputError
from funnel.sweep.execution.context import JobContext
from funnel.sweep.execution.local_ray import start_local_ray
from funnel.sweep.spec.model import Resources

DEFAULT_WORKERS_PER_GPU = 4


@contextmanager
def connect_to_ray(address: str | None) -> Iterator[bool]:
    """Join the cluster at `address`, or start a private instance. Yield whether other machines may take part."""
    if ray.is_initialized():  # the caller's own connection, as in a notebook
        yield True
    elif address is None:
        with start_local_ray():
            yield False
    else:
        try:
            ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"`address`: no Ray cluster responds at {address}: {error}") from error
        try:
            yield True
        finally:
            ray.shutdown()


def get_worker_resources(resources: Resources, has_gpu: bool) -> dict[str, float]:
    """Return what each worker reserves, in Ray's terms."""
    gpu_fraction = resources.gpus_per_trial
    if gpu_fraction is None:
        gpu_fraction = 0 if not has_gpu else 1 if resources.jobs_per_worker > 1 else 1 / DEFAULT_WORKERS_PER_GPU
    return {"CPU": resources.cpus_per_trial} | ({"GPU": gpu_fraction} if gpu_fraction else {})


def count_gpus() -> int:
    """Return the number of the cluster's GPUs, including any that PyTorch cannot use."""
    return int(ray.cluster_resources().get("GPU", 0))


def count_slots(resources: dict[str, float]) -> int:
    """Return how many workers with `resources` the live nodes can run at once."""

    def count_fitting_workers(name: str, available: float) -> int:
        if name == "GPU":  # a fraction of a GPU cannot span two GPUs
            return int(available) * int(1 / resources[name])
        return math.floor(available / resources[name])

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return sum(min(count_fitting_workers(name, node.get(name, 0)) for name in resources) for node in nodes)


def validate_storage_access(context: JobContext) -> None:
    """Raise `InputError` unless every node that can run jobs sees the same sweep directory as the driver."""
    probe, driver_node_id = ray.remote(num_cpus=0)(JobContext.check_access), ray.get_runtime_context().get_node_id()
    probe_results = {
        f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})": probe.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(context)
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] != driver_node_id and node["Resources"].get("CPU")
    }
    for node_name, result in probe_results.items():
        try:
            ray.get(result)
        except ray.exceptions.RayTaskError as error:
            raise InputError(
                f"the node {node_name} cannot access the sweep directory: {error.cause}. "
                "`out` must be an s3:// URL, or a path on a file system that all nodes share."
            ) from None
        except ray.exceptions.RayError:
            continue  # the node has just left the cluster; each worker checks again
