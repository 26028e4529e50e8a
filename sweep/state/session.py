"""Opens a sweep directory for a driver: locks it, checks that the spec is compatible, and deletes stale files."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from funnel.core.custom import is_class_name
from funnel.core.errors import InputError
from funnel.core.files import PARTIAL_SUFFIX
from funnel.models.digests import find_changed_module, hash_sources
from funnel.sweep.spec.model import Spec
from funnel.sweep.state import paths
from funnel.sweep.state.records import Baseline, DataSummary, MetricsRecord, SweepMetadata
from funnel.sweep.state.repository import SweepState, read_metadata
from funnel.sweep.state.serialization import encode_json
from funnel.sweep.storage.base import LOCK_KEY, Storage


def validate_output_directory(storage: Storage) -> None:
    """Raise `InputError` unless `storage` has a sweep, or only what a driver that was killed at its start leaves."""
    if read_metadata(storage) is None:
        for key in storage.list_keys():
            is_partial_metadata = key.startswith(paths.METADATA_KEY) and key.endswith(PARTIAL_SUFFIX)
            if key not in (LOCK_KEY, ".DS_Store") and not is_partial_metadata:
                raise InputError(f"{storage} is not a sweep directory, and contains {key}; pass a new one as `out`")


@contextmanager
def open_session(
    storage: Storage, spec: Spec, data: DataSummary, retry_failed: bool = False, baselines: tuple[Baseline, ...] = ()
) -> Iterator[SweepState]:
    """Yield the state of a new or existing sweep, whose spec is now `spec`, while holding its lock."""
    validate_output_directory(storage)
    with storage.lock():
        previous = read_metadata(storage)
        metadata = SweepMetadata(
            id=previous.id if previous else uuid.uuid4().hex,
            name=previous.name if previous else str(storage).rpartition("/")[2],
            driver=uuid.uuid4().hex,
            data=data,
            spec=spec,
            baselines=baselines,
        )
        state = SweepState(storage, metadata).refresh()
        if previous and state.trials:
            _validate_same_problem(storage, previous, metadata)
        for number, trial_state in state.trials.items():
            unknown_classes = trial_state.trial.recipe.custom_classes - spec.custom_classes
            if unknown_classes and (retry_failed or not trial_state.failure):
                raise InputError(f"trial {number} uses {min(unknown_classes)}, which this spec does not name")
        _validate_digests(state)
        storage.write(paths.METADATA_KEY, encode_json(metadata))
        storage.write(paths.SPEC_KEY, encode_json(spec))
        if _delete_results_to_repeat(state, retry_failed):
            state = SweepState(storage, metadata).refresh()
        if _delete_stale_audits(state) | _delete_stale_metrics(state):
            state = SweepState(storage, metadata).refresh()
        _delete_stale_files(state)
        yield state
        _delete_stale_files(state)


def describe_problem(metadata: SweepMetadata) -> dict[str, Any]:
    """Return the values that all trials must share to be comparable."""
    data, link = metadata.data, metadata.spec.link
    return {
        "data (fingerprint)": data.fingerprint,
        "data (image shape)": data.image_shape,
        "data (images)": data.images,
        "data.secret": [secret.name for secret in data.secrets],
        "link.channel": link.channel.identity,
        "link.antennas": link.antennas,
        "link.bandwidth_ratio (symbols)": link.count_symbols(data.image_shape),
        "link.bob_knows_channel": link.bob_knows_channel,
        "link.bob_snr_db": link.bob_snr_db,
        "link.scheme.estimate_error_db": link.scheme.estimate_error_db,
    }


def _validate_same_problem(storage: Storage, previous: SweepMetadata, current: SweepMetadata) -> None:
    old, new = describe_problem(previous), describe_problem(current)
    if changes := [f"  {name}: was {old[name]}, is now {new[name]}" for name in old if old[name] != new[name]]:
        advice = "Its trials would not be comparable with new ones; pass a new directory as `out`."
        if previous.data.fingerprint != current.data.fingerprint:
            changes.append(
                "If the data's files and settings are the same, an earlier release misread them: their pixel range, "
                "their copies or their columns. See CHANGELOG.md."
            )
        raise InputError("\n".join([f"{storage} contains a sweep of another problem:", *changes, advice]))


def _validate_digests(state: SweepState) -> None:
    for number, trial_state in state.verify_digests().trials.items():
        if trial_state.mismatch:
            raise InputError(
                f"trial {number} of {state.storage}: {trial_state.mismatch}. Restore it, pass a new directory as "
                f"`out`, or delete {paths.get_result_key(number)} to train the trial again."
            )


def _delete_results_to_repeat(state: SweepState, retry_failed: bool) -> bool:
    """Delete the results of trials that have lost their weights and, with `retry_failed`, of those that failed.

    Return whether there were any.
    """
    result_keys = [
        paths.get_result_key(number)
        for number, trial_state in state.trials.items()
        if (
            trial_state.is_trained
            and trial_state.trial.origin != "baseline"
            and paths.get_trial_weights_key(number) not in state.keys
        )
        or (trial_state.failure and retry_failed)
    ]
    for key in result_keys:
        state.storage.delete(paths.get_checkpoint_key(key))
        state.storage.delete(key)
    return bool(result_keys)


def _delete_stale_audits(state: SweepState) -> bool:
    """Delete the audits of weights that have been or will be replaced. Return whether there were any."""
    stale_keys = []
    for key in state.keys:
        number, audit_key = paths.parse_trial_number(key), paths.get_owning_audit_key(key)
        if audit_key and number is not None and (trial_state := state.trials.get(number)):
            is_of_other_weights = audit_key in state.keys and audit_key not in trial_state.audits
            stale_keys += [key] if trial_state.result is None or is_of_other_weights else []
    for key in stale_keys:
        state.storage.delete(key)
    return bool(stale_keys)


def _delete_stale_metrics(state: SweepState) -> bool:
    """Delete the `metrics` of replaced weights, and of an edited class. Return whether there were any."""
    sources = hash_sources(filter(is_class_name, state.spec.metrics))
    stale_keys = []
    for key in state.keys:
        number = paths.parse_trial_number(key)
        if (
            paths.get_record_type(key) is MetricsRecord
            and number is not None
            and (trial_state := state.trials.get(number))
        ):
            record = trial_state.result and trial_state.metrics.get(key)
            stale_keys += [key] if not record or find_changed_module(record.source_digests, sources) else []
    for key in stale_keys:
        state.storage.delete(key)
    return bool(stale_keys)


def _delete_stale_files(state: SweepState) -> None:
    """Delete the partial files, and the checkpoints of finished jobs, that killed workers have left."""
    obsolete_keys = {paths.get_checkpoint_key(key) for key in state.keys if paths.is_job_output(key)}
    for key in list(state.storage.list_keys()):
        # A confirmation may be running in another process, which does not hold the lock.
        if (key.endswith(PARTIAL_SUFFIX) and not paths.is_confirmation_key(key)) or key in obsolete_keys:
            state.storage.delete(key)
