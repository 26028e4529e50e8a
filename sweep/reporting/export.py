"""Exports a link as a bundle, with its audit, its spec and its model card, and without the user's paths."""

from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError

from funnel.core.custom import get_basename
from funnel.core.errors import FunnelError, InputError
from funnel.models.bundle import write_bundle
from funnel.models.device import CPU
from funnel.models.link import Link, restore_link
from funnel.sweep.analysis.rows import Row, list_trial_rows
from funnel.sweep.reporting.model_card import render_model_card
from funnel.sweep.spec.loader import map_paths
from funnel.sweep.spec.model import Spec
from funnel.sweep.state import paths
from funnel.sweep.state.records import DataSummary, get_package_versions
from funnel.sweep.state.repository import SweepState
from funnel.sweep.state.serialization import to_json_value
from funnel.sweep.storage.base import read_if_exists
from funnel.training.settings import TrialConfig


def export_link(
    directory: Path,
    weights: bytes,
    spec: Spec,
    config: TrialConfig,
    data: DataSummary,
    rows: Sequence[Row] = (),
    onnx: bool = False,
    limits: str | None = None,
) -> None:
    """Write the link of `config` and `weights` to `directory`. `rows` has its audit under each threat, if any."""
    metadata = {
        "audit": [map_paths(asdict(row), get_basename) for row in rows],
        "data_fingerprint": data.fingerprint,
        "recipe": map_paths(to_json_value(config), lambda path: Path(path).name),
        "spec": map_paths(to_json_value(spec), lambda path: Path(path).name),
        "versions": get_package_versions(),
    }
    link = restore_link(weights, config.link, config.model, data.image_shape, CPU)
    try:
        write_bundle(directory, link, config.link, config.model, metadata, onnx)
        (directory / "README.md").write_text(
            render_model_card(spec, config, link, data, rows, limits), encoding="utf-8"
        )
    except OSError as error:
        raise FunnelError(f"cannot write the bundle to {directory}: {error.strerror or error}") from error


def export_trial(
    state: SweepState,
    number: int,
    directory: Path,
    trusted_classes: Collection[str],
    onnx: bool = False,
    limits: str | None = None,
) -> None:
    trial_state, key = state.trials[number], paths.get_trial_weights_key(number)
    weights, rows = _read_trial_weights(state, number, trusted_classes), list_trial_rows(state, number)
    try:
        export_link(directory, weights, state.spec, trial_state.trial.recipe, state.metadata.data, rows, onnx, limits)
    except SafetensorError as error:
        raise InputError(f"{state.storage}/{key} is corrupt: {error}") from error


def restore_trial_link(state: SweepState, number: int, trust: bool) -> Link:
    config = state.get_trial(number).trial.recipe
    weights = _read_trial_weights(state, number, config.link_classes if trust else ())
    return restore_link(weights, config.link, config.model, state.metadata.data.image_shape, CPU)


def _read_trial_weights(state: SweepState, number: int, trusted_classes: Collection[str]) -> bytes:
    trial_state, key = state.trials[number], paths.get_trial_weights_key(number)
    trial_state.validate_trust(trusted_classes)
    if trial_state.trial.origin == "baseline":
        raise InputError(f"`trial`: trial {number} is one of the spec's baselines; load its bundle instead")
    if trial_state.failure:
        raise FunnelError(f"trial {number} cannot be exported: {trial_state.failure}")
    if (weights := read_if_exists(state.storage, key)) is None:
        raise FunnelError(f"{state.storage}/{key} is missing; resume the sweep to train trial {number} again")
    return weights
