"""Rough costs of jobs, for time estimates. The unit is one image in a training step of the default link."""

from collections.abc import Collection

from funnel.audit.settings import (
    BATCH_SIZE,
    MAX_SCORED_IMAGES,
    MIN_RECEPTIONS,
    AuditSettings,
    WiretapChannel,
    compute_sharing_factor,
    group_wiretaps,
    limit_classifier_steps,
)
from funnel.sweep.scheduling.jobs import AuditJob, ClassifierJob, Job, MetricsJob, PretrainJob, TrainJob
from funnel.sweep.state.records import DataSummary
from funnel.training.settings import TrainingSettings

ADVERSARY_COST, CLASSIFIER_COST = 0.5, 1.2
INFERENCE_COST_FRACTION = 1 / 3  # of training on an image


def estimate_training_cost(settings: TrainingSettings) -> float:
    adversary_updates = settings.eves * settings.eve_steps if settings.w else 0
    return settings.steps * settings.batch_size * (1 + ADVERSARY_COST * adversary_updates)


def estimate_classifier_cost(steps: int, data: DataSummary) -> float:
    return CLASSIFIER_COST * BATCH_SIZE * limit_classifier_steps(steps, data.images["train"])


def estimate_audit_cost(settings: AuditSettings, wiretaps: Collection[WiretapChannel], data: DataSummary) -> float:
    step_factor = sum(compute_sharing_factor(len(group)) for group in group_wiretaps(wiretaps))
    held_out_sizes = (size for split, size in data.images.items() if split != "train")
    scored_count = sum(min(MAX_SCORED_IMAGES, max(MIN_RECEPTIONS, size)) for size in held_out_sizes)
    return len(data.secrets) * sum(
        attacker.traits.cost
        * (
            step_factor * BATCH_SIZE * settings.get_attacker_steps(attacker)
            + INFERENCE_COST_FRACTION * len(wiretaps) * scored_count
        )
        for attacker in settings.attackers
    )


def estimate_job_cost(job: Job, data: DataSummary) -> float:
    match job:
        case ClassifierJob():
            return estimate_classifier_cost(job.steps, data)
        case PretrainJob():
            return estimate_training_cost(job.config.training)
        case TrainJob():
            return estimate_training_cost(job.trial.recipe.training)
        case MetricsJob():
            return len(job.kinds) * (data.images["search"] + data.images["test"])
        case AuditJob():
            return estimate_audit_cost(job.settings, job.wiretaps, data)
