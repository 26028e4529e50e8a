"""Trains one link exactly as its spec defines it, without Ray, a search or an audit."""

from functools import reduce
from operator import getitem
from pathlib import Path

import torch

from funnel.audit.quality import QualityEvaluator
from funnel.core.errors import InputError
from funnel.core.files import PARTIAL_SUFFIX
from funnel.data.dataset import Dataset
from funnel.models.device import configure_malloc
from funnel.models.link import restore_link
from funnel.sweep.analysis.metrics import QualityMetrics, build_quality_metrics
from funnel.sweep.reporting.export import export_link
from funnel.sweep.reporting.progress import show_progress
from funnel.sweep.spec.model import Spec
from funnel.sweep.state import paths
from funnel.sweep.state.serialization import compute_digest, to_json_value
from funnel.sweep.storage.base import LOCK_KEY, read_if_exists
from funnel.sweep.storage.local import LocalStorage
from funnel.sweep.workflows.device import select_device
from funnel.sweep.workflows.preflight import load_metrics, prepare_inputs, summarize_dataset
from funnel.training.checkpoint import Checkpointer
from funnel.training.settings import TrialConfig
from funnel.training.task import run_task
from funnel.training.trainer import Trainer

RUN_ID_KEY = "run.txt"
ADDED_FIELDS = {
    "link": ("bob_knows_channel",),
    "link.scheme": ("args",),
    "model": ("adversary", "weights", "weights_digest"),
    "training": ("bob_snr_range_db", "eve_snr_range_db"),
    "link.channel": ("args", "complex_axis", "path_axis", "drop_axis", "drop_indices", "path_loss"),
}


def train_link(spec: Spec, output_directory: Path) -> QualityMetrics:
    """Write the trained link to `output_directory/bundle`. A second call resumes from `output_directory`."""
    spec, dataset, weights = prepare_inputs(spec)
    storage, config, device = (
        LocalStorage(output_directory),
        spec.build_trial_config(),
        select_device(spec.resources),
    )
    run_id = _compute_run_id(config, dataset)
    has_files = any(key != LOCK_KEY and not key.endswith(PARTIAL_SUFFIX) for key in storage.list_keys())
    if has_files and read_if_exists(storage, RUN_ID_KEY) != run_id:
        raise InputError(f"{storage} contains something other than this training run; pass a new directory as `out`")
    configure_malloc()
    with storage.lock():
        storage.write(RUN_ID_KEY, run_id)
        if config.training.pretrain_steps:
            weights = _load_or_train(storage, "pretraining", config.to_undefended(), dataset, device, weights)
        weights = _load_or_train(storage, "training", config, dataset, device, weights)
        link = restore_link(weights, config.link, config.model, dataset.image_shape, device)
        metrics = load_metrics(spec, dataset.image_shape, device)
        evaluator = QualityEvaluator(link, config.link.channel, config.link.bob_snr_db, device, metrics)
        quality = evaluator.evaluate_split(dataset.test)
        export_link(output_directory / "bundle", weights, spec, config, summarize_dataset(dataset, spec))
    return build_quality_metrics(quality)


def _compute_run_id(config: TrialConfig, dataset: Dataset) -> bytes:
    """Return a hash that equals the first release's, unless `config` uses a field that was added since."""
    fields = to_json_value(config)
    for section_path, names in ADDED_FIELDS.items():
        section = reduce(getitem, section_path.split("."), fields)
        for name in names:
            if section[name] is False or section[name] in (None, [], {}):
                del section[name]
    return compute_digest(fields, dataset.fingerprint).encode()


def _load_or_train(
    storage: LocalStorage,
    phase: str,
    config: TrialConfig,
    dataset: Dataset,
    device: torch.device,
    initial_weights: bytes | None,
) -> bytes:
    """Return the weights after `phase`, which is also the prefix of its files."""
    weights_key = paths.get_weights_key(phase)
    if (weights := read_if_exists(storage, weights_key)) is None:
        checkpoint_path = storage.local_path / paths.get_checkpoint_key(weights_key)
        with show_progress(phase) as on_progress:
            trainer = Trainer(config, dataset, device, initial_weights)
            weights = run_task(trainer, Checkpointer.from_path(checkpoint_path), on_progress).serialize_weights()
        storage.write(weights_key, weights)
        checkpoint_path.unlink(missing_ok=True)
    return weights
