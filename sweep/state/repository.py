"""A sweep directory's records, in memory. Optuna's study and the MLflow store are derived from this state."""

import json
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Self

from funnel.audit.results import AuditResult, HeldOutSplit, Quality
from funnel.audit.settings import AuditSettings, WiretapChannel
from funnel.core.custom import (
    find_by_basename,
    get_basename,
    is_absolute_path,
    is_class_name,
    map_arguments,
    map_strings,
    rename_classes,
)
from funnel.core.errors import InputError
from funnel.models.digests import find_changed_module, hash_content, hash_link_sources
from funnel.sweep.spec.model import Spec
from funnel.sweep.state import paths
from funnel.sweep.state.records import (
    FORMAT,
    AuditRecord,
    Baseline,
    MetricsRecord,
    Record,
    Registration,
    SweepMetadata,
    TrainingResult,
    Trial,
)
from funnel.sweep.state.serialization import decode_json, encode_json
from funnel.sweep.storage import open_storage
from funnel.sweep.storage.base import Storage, read_if_exists

READ_THREAD_COUNT = 10


@dataclass(frozen=True)
class TrialState:
    """The records of one trial."""

    trial: Trial
    result: TrainingResult | None = None
    audits: dict[str, AuditRecord] = field(default_factory=dict)  # by key
    metrics: dict[str, MetricsRecord] = field(default_factory=dict)  # by key
    mismatch: str | None = None  # which of the measured files has changed; the trial then counts as failed

    @property
    def failure(self) -> str | None:
        return self.mismatch or (self.result.failure if self.result else None)

    @property
    def is_trained(self) -> bool:
        return self.result is not None and self.failure is None

    def get_quality(self, split: HeldOutSplit, spec: Spec) -> Quality | None:
        """Return the quality with the spec's `metrics` so far, or None until its `quality_metric` is measured."""
        if not (self.result and self.is_trained):
            return None
        stored = {kind: value for record in self.metrics.values() for kind, value in record.estimates[split].items()}
        kinds = {name: get_basename(kind) for name, kind in spec.extra_metrics.items()}
        metrics = {name: stored[kind] for name, kind in kinds.items() if kind in stored}
        is_measured = spec.quality_metric_name in metrics or spec.quality_metric_name not in kinds
        return replace(self.result.quality[split], metrics=metrics) if is_measured else None

    def list_missing_metrics(self, spec: Spec) -> tuple[str, ...]:
        stored = {kind for record in self.metrics.values() for kind in record.estimates["test"]}
        return tuple(kind for kind in spec.extra_metrics.values() if get_basename(kind) not in stored)

    def list_round_keys(self, wiretap: WiretapChannel, settings: AuditSettings) -> list[str]:
        """Return the keys of the consecutive rounds, from 1, of the confirmation that `settings` define."""
        keys: list[str] = []
        while round_settings := settings.to_confirmation(len(keys) + 1):
            matching_keys = [
                key
                for key, record in self.audits.items()
                if (record.audit.wiretap.identity, record.audit.confirmation_round) == (wiretap.identity, len(keys) + 1)
                and record.settings.covers(round_settings)
                and round_settings.covers(record.settings)
            ]
            if not matching_keys:
                break
            keys.append(matching_keys[0])
        return keys

    def list_audits(self, settings: AuditSettings) -> list[AuditResult]:
        """Return the results of the audits, from the shortest to the longest.

        A round that is not one of `list_round_keys` counts as an ordinary audit, which confirms nothing.
        """
        wiretaps = [record.audit.wiretap for record in self.audits.values() if record.audit.confirmation_round == 1]
        round_keys = {key for wiretap in wiretaps for key in self.list_round_keys(wiretap, settings)}
        records = sorted(self.audits.items(), key=lambda item: (item[0] in round_keys, item[1].settings.steps))
        return [
            replace(record.audit, confirmation_round=0)
            if record.audit.confirmation_round and key not in round_keys
            else record.audit
            for key, record in records
        ]

    def add_record(self, key: str, record: TrainingResult | MetricsRecord | AuditRecord) -> Self:
        """Return a copy with `record`, and without any measurement of other weights than the result's."""
        result = record if isinstance(record, TrainingResult) else self.result
        audits = self.audits | ({key: record} if isinstance(record, AuditRecord) else {})
        metrics = self.metrics | ({key: record} if isinstance(record, MetricsRecord) else {})
        if result and (digest := result.weights_digest):
            audits = {k: item for k, item in audits.items() if item.weights_digest == digest}
            metrics = {k: item for k, item in metrics.items() if item.weights_digest == digest}
        return replace(self, result=result, audits=audits, metrics=metrics)

    def find_audit_key(self, wiretap: WiretapChannel, settings: AuditSettings) -> str | None:
        """Return the key of an audit under `wiretap` that was at least as strong as `settings`, if there is one."""
        for key, record in self.audits.items():
            if record.audit.wiretap.identity == wiretap.identity and record.settings.covers(settings):
                return key
        return None

    def list_continuable_audit_keys(self, wiretap: WiretapChannel, min_settings: AuditSettings) -> tuple[str, ...]:
        """Return the keys of the full audits whose attackers suit `wiretap`, those under `wiretap` itself first.

        The attackers of an audit that is weaker than `min_settings` would be a poor start.
        """
        audits = {key: record.audit for key, record in self.audits.items() if record.settings.covers(min_settings)}
        keys = [
            key
            for key, audit in sorted(audits.items())
            if not audit.confirmation_round and audit.wiretap.knows_channel == wiretap.knows_channel
        ]
        return tuple(sorted(keys, key=lambda key: audits[key].wiretap.identity != wiretap.identity))

    def validate_trust(self, trusted_classes: Collection[str]) -> None:
        """Raise `InputError` if the trial's link uses a custom class that is not in `trusted_classes`."""
        if untrusted := self.trial.recipe.link_classes - set(trusted_classes):
            raise InputError(f"trial {self.trial.number} uses {min(untrusted)}, which can execute code: pass `trust`")


class SweepState:
    """The records that have been read so far. Each `TrialState` is immutable, so a thread can use a `copy`."""

    def __init__(self, storage: Storage, metadata: SweepMetadata):
        self.storage, self.metadata = storage, metadata
        self.trials: dict[int, TrialState] = {}
        self.registrations: dict[str, Registration] = {}  # by key
        self.keys: set[str] = set()
        self.next_trial_number = 0  # above that of every file, so that no trial inherits the files of a deleted one

    @classmethod
    def open(cls, location: str | Path) -> Self:
        storage = open_storage(location)
        if (metadata := read_metadata(storage)) is None:
            raise InputError(f"{location} is not a sweep directory: it has no {paths.METADATA_KEY}")
        return cls(storage, metadata).refresh().verify_digests()

    @property
    def spec(self) -> Spec:
        return self.metadata.spec

    @property
    def elapsed_seconds(self) -> float:
        """The time on the sweep's clock at which its latest job finished."""
        records = (record for t in self.trials.values() for record in (t.result, *t.audits.values()) if record)
        return max((record.timing.elapsed for record in records), default=0.0)

    @property
    def candidate_count(self) -> int:
        return sum(trial_state.trial.is_candidate for trial_state in self.trials.values())

    def list_missing_baselines(self) -> list[Baseline]:
        """Return the baselines that have no trial yet."""
        existing = [t.trial.params for t in self.trials.values() if t.trial.origin == "baseline"]
        return [baseline for baseline in self.metadata.baselines if baseline.params not in existing]

    def get_trial(self, number: int) -> TrialState:
        """Return the trial that a user has named."""
        if number not in self.trials:
            raise InputError(f"there is no trial {number}; the sweep has {len(self.trials)}, numbered from 0")
        return self.trials[number]

    def copy(self) -> SweepState:
        state = SweepState(self.storage, self.metadata)
        state.trials, state.registrations, state.keys = dict(self.trials), dict(self.registrations), set(self.keys)
        return state

    def refresh(self, *prefixes: str) -> Self:
        """Read the records that are new since the last call, below `prefixes` or else everywhere."""
        listings = (self.storage.list_keys(f"{prefix}/") for prefix in prefixes or paths.RECORD_PREFIXES)
        new_keys = {key for keys in listings for key in keys} - self.keys
        trial_numbers = (number for key in new_keys if (number := paths.parse_trial_number(key)) is not None)
        self.next_trial_number = max(self.next_trial_number, max(trial_numbers, default=-1) + 1)
        record_types = {key: record_type for key in new_keys if (record_type := paths.get_record_type(key))}
        keys_to_read = sorted(record_types, key=lambda key: (record_types[key] is not Trial, key))
        with ThreadPoolExecutor(READ_THREAD_COUNT) as pool:
            contents = (map if self.storage.local_path else pool.map)(self.storage.read, keys_to_read)
            for key, content in zip(keys_to_read, contents, strict=True):
                self._index_record(key, decode_json(record_types[key], content, f"{self.storage}/{key}"))
        self.keys |= new_keys.difference(keys_to_read)
        return self

    def verify_digests(self) -> Self:
        """Set the `mismatch` of each trial whose weights or source files are not the ones that were measured."""
        hash_class_sources = cache(hash_link_sources)

        def verify_trial(trial_state: TrialState) -> str | None:
            if not (result := trial_state.result) or not result.weights_digest:
                return None
            sources = hash_class_sources(*trial_state.trial.recipe.link_sources)
            weights_key = paths.get_trial_weights_key(trial_state.trial.number)
            return find_mismatch(result, sources, weights_key, read_if_exists(self.storage, weights_key))

        with ThreadPoolExecutor(READ_THREAD_COUNT) as pool:
            mismatches = dict(zip(self.trials, pool.map(verify_trial, self.trials.values()), strict=True))
        self.trials |= {n: replace(self.trials[n], mismatch=mismatch) for n, mismatch in mismatches.items() if mismatch}
        return self

    def write_record(self, key: str, record: Record) -> None:
        self.storage.write(key, encode_json(record))
        self._index_record(key, record)

    def _index_record(self, key: str, record: Record) -> None:
        if isinstance(record, Registration):
            self.registrations[key] = record
        elif isinstance(record, Trial):
            baselines = [(paths.get_baseline_prefix(b.digest), b.params) for b in self.metadata.baselines]
            if record.origin != "baseline" or (record.start, record.params) in baselines:  # the spec still lists it
                self.trials[record.number] = TrialState(self._update_paths(record))
            self.next_trial_number = max(self.next_trial_number, record.number + 1)
        elif (number := paths.parse_trial_number(key)) is None or number not in self.trials:
            return  # a later call reads it again, when its trial is there
        else:
            self.trials[number] = self.trials[number].add_record(key, record)
        self.keys.add(key)

    def _update_paths(self, trial: Trial) -> Trial:
        """Use the spec's paths of custom classes and their arguments. Files move, as they do with every Ray job."""
        if not (class_names := self.spec.custom_classes):
            return trial
        argument_paths = self.spec.argument_paths

        def update_path(text: str) -> str:
            if is_class_name(text):
                return find_by_basename(text, class_names)
            # The first release stored relative paths.
            has_moved = not Path(text).exists() if is_absolute_path(text) else "." in text or "/" in text
            return find_by_basename(text, argument_paths) if has_moved else text

        recipe = map_arguments(rename_classes(trial.recipe, update_path), update_path)
        return replace(trial, params=map_strings(trial.params, update_path), recipe=recipe)


def find_mismatch(
    result: TrainingResult, source_digests: Mapping[str, str], weights_key: str, weights: bytes | None
) -> str | None:
    """Return which of a trial's modules or weights differs from what `result` measured, or None if none does."""
    if module := find_changed_module(result.source_digests, source_digests):
        return f"the module or file {module} has changed since the trial was measured"
    if weights is not None and result.weights_digest not in (None, hash_content(weights)):
        return f"{weights_key} has changed since the trial was measured"
    return None


def read_metadata(storage: Storage) -> SweepMetadata | None:
    """Return the sweep's metadata, or None if `storage` has none."""
    if (content := read_if_exists(storage, paths.METADATA_KEY)) is None:
        return None
    location = f"{storage}/{paths.METADATA_KEY}"
    try:
        format_version = int(json.loads(content)["format"])
    except ValueError, KeyError, TypeError:
        raise InputError(f"{location} is corrupt, or was not written by Funnel") from None
    if format_version > FORMAT:
        raise InputError(f"{storage} has format {format_version}, from a later release of Funnel; upgrade to open it")
    return decode_json(SweepMetadata, content, location)
