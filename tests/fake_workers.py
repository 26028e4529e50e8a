"""Runs a dispatcher's jobs by writing synthetic results, in place of Ray's workers."""

import random

from fake_sweep import add_audit, add_result

from funnel.sweep.scheduling.dispatcher import Dispatcher
from funnel.sweep.scheduling.jobs import AuditJob, TrainJob
from funnel.sweep.scheduling.messages import WorkerIdentity

WORKER = WorkerIdentity(id="worker", node="node", device_id="gpu")
QUICK_AUDIT_LEAKAGE_FRACTION = 0.9  # of the true leakage


def get_true_value(number, key):
    """Return a pseudorandom value for a trial: its SSIM if `key` is "ssim", else its leakage on that channel."""
    return random.Random(f"{number} {key}").uniform(0.1, 1)


def write_job_output(state, job, get_value=get_true_value):
    if isinstance(job, TrainJob):
        add_result(state, job.trial.number, get_value(job.trial.number, "ssim"))
    elif isinstance(job, AuditJob):
        fraction = 1 if job.settings.covers(state.spec.audit) else QUICK_AUDIT_LEAKAGE_FRACTION
        for wiretap in job.wiretaps:
            bits = fraction * get_value(job.trial.number, wiretap.channel.kind)
            add_audit(state, job.trial.number, wiretap, job.settings, bits, confirmation_round=job.confirmation_round)
    else:
        state.storage.write(job.output_key, b"")
        state.refresh(job.prefix)


def run_fake_workers(state, worker_count=2, seed=0, forced_audits=(), get_value=get_true_value):
    """Complete the pending jobs of `state` in a random order, and return them in that order."""
    dispatcher = Dispatcher(state, forced_audits)
    completed_jobs, rng = [], random.Random(seed)
    while True:
        while len(dispatcher.running_jobs) < worker_count and dispatcher.acquire_job(WORKER):
            pass
        if not dispatcher.running_jobs:
            return completed_jobs
        key, running = rng.choice(list(dispatcher.running_jobs.items()))
        write_job_output(state, running.job, get_value)
        dispatcher.release_job(key)
        completed_jobs.append(running.job)


def acquire_all_jobs(dispatcher):
    """Return the jobs that `dispatcher` issues while none completes."""
    return list(iter(lambda: dispatcher.acquire_job(WORKER), None))
