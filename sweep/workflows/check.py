"""Describes what a spec would run: its data, its link, its threats and its cost."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from funnel.channels.measured import describe_cached_gains
from funnel.core.cache import get_cache_directory
from funnel.core.files import make_private_directory
from funnel.data.contact_sheet import write_contact_sheet
from funnel.data.dataset import Dataset, LoadReport, compute_entropy_bits
from funnel.models.device import configure_malloc
from funnel.sweep.reporting.formatting import format_threat
from funnel.sweep.scheduling.cost_model import estimate_audit_cost, estimate_classifier_cost, estimate_training_cost
from funnel.sweep.spec.model import Spec
from funnel.sweep.workflows.device import select_device
from funnel.sweep.workflows.preflight import prepare_inputs, summarize_dataset
from funnel.training.settings import TrialConfig
from funnel.training.trainer import Trainer

TIMING_SECONDS = 1.0
MIN_TIMED_STEPS = 3


@dataclass(frozen=True, kw_only=True)
class CheckReport:
    summary: list[str]
    class_counts: dict[str, dict[str, dict[str, int]]]  # by secret, class and split
    entropy_bits: dict[str, float]  # by secret
    contact_sheet: Path
    worker_seconds: dict[str, float]  # rough estimates, which assume a full audit of every trial


def check_spec(spec: Spec) -> CheckReport:
    spec, dataset, _ = prepare_inputs(spec)
    link, image_count = spec.link, sum(map(len, dataset.splits.values()))
    contact_sheet = make_private_directory(get_cache_directory() / "sheets") / f"{dataset.fingerprint}.png"
    write_contact_sheet(dataset, contact_sheet)
    measured_channels = {channel.identity: channel for channel in spec.channels if channel.gains}
    return CheckReport(
        summary=[
            f"data: {image_count:,} images of {' x '.join(map(str, dataset.image_shape))}, "
            f"fingerprint {dataset.fingerprint}",
            _describe_loading(dataset.report),
            f"link: {link.count_symbols(dataset.image_shape)} symbols from {link.antennas} antennas, "
            f"{link.scheme.kind}, {link.channel.identity}, Bob at {link.bob_snr_db:g} dB",
            *(f"gains {name}: {describe_cached_gains(channel)}" for name, channel in measured_channels.items()),
            *(f"threat {name}: {format_threat(spec, name)}" for name in spec.threats),
            f"search: {spec.trial_count} trials over {', '.join(spec.search) or 'nothing'}",
        ],
        class_counts={secret.name: _count_classes(dataset, index) for index, secret in enumerate(dataset.secrets)},
        entropy_bits={s.name: compute_entropy_bits(dataset.train.labels[:, i]) for i, s in enumerate(dataset.secrets)},
        contact_sheet=contact_sheet,
        worker_seconds=_estimate_worker_seconds(spec, dataset),
    )


def _describe_loading(report: LoadReport) -> str:
    counts = {
        "copies of other images": report.copy_count,
        "of them omitted because they crossed the source's splits": report.removed_copy_count,
        "unlabelled images omitted": report.unlabeled_count,
    }
    notes = [f"{count:,} {description}" for description, count in counts.items() if count]
    return "; ".join([f"pixels: white is {report.white_level:g}", *notes])


def _count_classes(dataset: Dataset, secret_index: int) -> dict[str, dict[str, int]]:
    counts = {name: np.bincount(split.labels[:, secret_index]).tolist() for name, split in dataset.splits.items()}
    class_names = dataset.secrets[secret_index].classes
    return {name: {split: counts[split][label] for split in counts} for label, name in enumerate(class_names)}


def _estimate_worker_seconds(spec: Spec, dataset: Dataset) -> dict[str, float]:
    configure_malloc()
    config, summary = spec.build_trial_config(), summarize_dataset(dataset, spec)
    device, default_config = select_device(spec.resources), TrialConfig().to_undefended()
    link_seconds, default_seconds = (_measure_unit_cost(c, dataset, device) for c in (config, default_config))
    training_cost = estimate_training_cost(config.to_undefended().training)
    training_cost += (spec.trial_count - 1) * estimate_training_cost(spec.training)
    classifier_cost = len(dataset.secrets) * estimate_classifier_cost(spec.audit.classifier_steps, summary)
    audit_cost = spec.trial_count * estimate_audit_cost(spec.audit, spec.distinct_wiretaps.values(), summary)
    return {
        "training": link_seconds * training_cost,
        "classifiers": default_seconds * classifier_cost,
        "audits": default_seconds * audit_cost,
    }


def _measure_unit_cost(config: TrialConfig, dataset: Dataset, device: torch.device) -> float:
    """Return the seconds for one unit of the cost model, from training steps of `config` on one core or the GPU."""
    thread_count = torch.get_num_threads()
    # With this many steps, the learning rate stays too low to diverge.
    trainer = Trainer(config.replace_training(steps=10**9, schedule="one_cycle"), dataset, device)
    durations: list[float] = []
    torch.set_num_threads(1)
    while len(durations) < MIN_TIMED_STEPS or sum(durations[1:]) < TIMING_SECONDS:
        started_at = time.perf_counter()
        trainer.step()
        torch.get_device_module(device).synchronize()
        durations.append(time.perf_counter() - started_at)
    torch.set_num_threads(thread_count)
    return float(np.median(durations)) / estimate_training_cost(replace(config.training, steps=1))
