"""Synchronises MLflow with the sweep state: a parent run for the sweep, and a child run for each trial.

Each run has a tag with a hash of its content, which is written last. An interrupted synchronisation can therefore
simply be repeated.
"""

import json
import math
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import batched
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException

from funnel.core.errors import FunnelError
from funnel.sweep.analysis.rows import Row, list_rows
from funnel.sweep.analysis.settings_diff import list_distinguishing_params
from funnel.sweep.reporting.explorer import render_explorer
from funnel.sweep.reporting.status import get_training_state, summarize_status
from funnel.sweep.spec.model import Params
from funnel.sweep.state import paths
from funnel.sweep.state.driver_status import DriverStatus, read_driver_status
from funnel.sweep.state.records import Registration
from funnel.sweep.state.repository import SweepState, TrialState
from funnel.sweep.state.serialization import compute_digest
from funnel.sweep.tracking import databricks
from funnel.sweep.tracking.artifacts import EXPLORER_FILE, write_sweep_artifacts, write_trial_artifacts
from funnel.sweep.tracking.pages import (
    PAGE_FILE,
    TABLE_VIEW,
    TABLE_VIEW_KEY,
    RunUrls,
    render_sweep_page,
    render_trial_page,
)
from funnel.sweep.tracking.registry import ALIAS, ensure_model_version
from funnel.sweep.tracking.run_data import (
    build_tags,
    iterate_curve_metrics,
    iterate_result_metrics,
    list_params,
    read_curves,
)
from funnel.sweep.tracking.store import TrackingStore

SWEEP_TAG, TRIAL_TAG = "funnel.sweep", "funnel.trial"
CONTENT_HASH_TAG, CURVE_STEP_TAG = "funnel.stamp", "funnel.curve_step"
NOTE_TAG, TABLES_TAG = "mlflow.note.content", "mlflow.loggedArtifacts"
TABLE_VIEW_TAG = f"mlflow.sharedViewState.{TABLE_VIEW_KEY}"
SWEEP_RUN_NUMBER = -1  # the value of TRIAL_TAG for the parent run
MAX_METRICS_PER_REQUEST = 1000
RUN_STATUSES = {
    **dict.fromkeys(("finished", "trained"), "FINISHED"),
    **dict.fromkeys(("stopped", "killed"), "KILLED"),
    "running": "RUNNING",
    "pending": "SCHEDULED",
    "failed": "FAILED",
}


def synchronize_sweep(
    state: SweepState, driver: DriverStatus, trusted_classes: Collection[str] = (), max_trial_count: int | None = None
) -> RunUrls:
    """Update the runs, and restore the registered models of a rebuilt store, for which `trusted_classes` may run.

    With `max_trial_count`, only that many trials are updated, starting with those on a front.
    """
    with _open_synchronizer(state, driver) as synchronizer:
        synchronizer.update_runs(max_trial_count)
        synchronizer.restore_registrations(trusted_classes)
    return synchronizer.urls


def register_trial(state: SweepState, registration: Registration, trusted_classes: Collection[str]) -> None:
    """Register a model and move its alias. The sweep state records that, so a rebuilt store has the model too."""
    state.trials[registration.trial].validate_trust(trusted_classes)
    try:
        with _open_synchronizer(state, read_driver_status(state.storage)) as synchronizer:
            synchronizer.update_runs(None)
            state.refresh(paths.REGISTRATION_PREFIX)  # another pick may have held the lock
            synchronizer.restore_registrations(trusted_classes)
            synchronizer.add_registration(registration, trusted_classes)
    except MlflowException as error:
        raise FunnelError(f"MLflow did not register the model; the same command retries: {error}") from error


@contextmanager
def _open_synchronizer(state: SweepState, driver: DriverStatus) -> Iterator[RunSynchronizer]:
    store = TrackingStore.from_state(state)
    with store.open_for_writing():
        yield RunSynchronizer(state, driver, store)


class RunSynchronizer:
    """Creates the sweep's experiment and any missing runs, and updates the runs whose content has changed."""

    def __init__(self, state: SweepState, driver: DriverStatus, store: TrackingStore):
        self.state, self.driver, self.store, self.disclosure = state, driver, store, store.get_disclosure(state)
        self.client = MlflowClient(store.uri, None if store.external_uri else store.uri)
        self.experiment = self._ensure_experiment()
        self.experiment_id = str(self.experiment.experiment_id)
        self.runs = self._load_runs()
        for number in (SWEEP_RUN_NUMBER, *sorted(state.trials)):
            if number not in self.runs:
                self.runs[number] = self._create_run(number)
        run_ids = {number: run.info.run_id for number, run in self.runs.items()}
        url_scheme = "https" if store.uri.startswith("https") or store.is_databricks else "http"
        self.urls = RunUrls(self.experiment_id, run_ids.pop(SWEEP_RUN_NUMBER), run_ids, url_scheme)

    def update_runs(self, max_trial_count: int | None) -> None:
        state = self.disclosure.redact_state(self.state)
        rows_by_threat = {threat: list_rows(state, threat) for threat in state.spec.threats}
        rows_by_trial: dict[int, list[Row]] = {number: [] for number in state.trials}
        for row in (row for rows in rows_by_threat.values() for row in rows):
            rows_by_trial[row.trial].append(row)
        params = list_distinguishing_params(trial_state.trial for trial_state in state.trials.values())
        front_first = sorted(rows_by_trial, key=lambda number: not any(row.on_front for row in rows_by_trial[number]))
        for number in front_first[:max_trial_count]:
            if self.runs[number].info.lifecycle_stage == "active":  # the user has not deleted it
                self._update_trial_run(state.trials[number], rows_by_trial[number], params[number])
        if self.runs[SWEEP_RUN_NUMBER].info.lifecycle_stage == "active":
            self._update_sweep_run(state, rows_by_threat)

    def add_registration(self, registration: Registration, trusted_classes: Collection[str]) -> None:
        self._register_model(registration, trusted_classes, moves_alias=True)
        self.state.write_record(
            key := paths.get_registration_key(len(self.state.registrations), registration), registration
        )
        self.client.set_experiment_tag(self.experiment_id, _get_registration_tag(key), "true")

    def restore_registrations(self, trusted_classes: Collection[str]) -> None:
        """Add the registrations that the sweep's own store has never had. Otherwise, the registry is the user's."""
        registrations = {} if self.store.external_uri else dict(sorted(self.state.registrations.items()))
        latest_keys = {registration.name: key for key, registration in registrations.items()}
        for key, registration in registrations.items():
            if _get_registration_tag(key) in self.experiment.tags or registration.trial not in self.state.trials:
                continue
            # The first release recorded no limits, and left no other trace than this artifact.
            if registration.limits or not self.client.list_artifacts(
                self.urls.trial_run_ids[registration.trial], "model"
            ):
                try:
                    self._register_model(registration, trusted_classes, key == latest_keys[registration.name])
                except FunnelError:
                    continue  # its name is invalid, its classes are not trusted, or its weights are unavailable
            self.client.set_experiment_tag(self.experiment_id, _get_registration_tag(key), "true")

    def _register_model(self, registration: Registration, trusted_classes: Collection[str], moves_alias: bool) -> None:
        self.state.trials[registration.trial].validate_trust(trusted_classes)
        version = ensure_model_version(
            self.client, self.state, registration, self.urls, self.disclosure, trusted_classes
        )
        if moves_alias:
            self.client.set_registered_model_alias(registration.name, ALIAS, version)

    def _ensure_experiment(self) -> Experiment:
        metadata, client = self.state.metadata, self.client
        # A shared server has many sweeps, whose directories may have the same name.
        name = f"{metadata.name} ({metadata.id[:6]})"
        if self.store.is_databricks:
            name = f"{databricks.get_home_directory(self.store.uri)}/{name}"
        experiment = client.get_experiment_by_name(name)
        if experiment is None and metadata.id.isalnum():  # the user may have renamed it
            matches = client.search_experiments(ViewType.ALL, filter_string=f"tags.`{SWEEP_TAG}` = '{metadata.id}'")
            experiment = next(iter(matches), None)
        if experiment is None:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            experiment = client.get_experiment(client.create_experiment(name, self.store.artifact_uri, tags))
        if experiment.lifecycle_stage != "active":
            client.restore_experiment(experiment.experiment_id)
        if SWEEP_TAG not in experiment.tags:
            client.set_experiment_tag(experiment.experiment_id, TABLE_VIEW_TAG, json.dumps(TABLE_VIEW))
            client.set_experiment_tag(experiment.experiment_id, SWEEP_TAG, metadata.id)
        return experiment

    def _load_runs(self) -> dict[int, Run]:
        runs: dict[int, Run] = {}
        page_token = None
        while True:
            page = self.client.search_runs([self.experiment_id], run_view_type=ViewType.ALL, page_token=page_token)
            runs |= {int(run.data.tags[TRIAL_TAG]): run for run in page if TRIAL_TAG in run.data.tags}
            if not (page_token := page.token):
                return runs

    def _create_run(self, number: int) -> Run:
        tags = {SWEEP_TAG: self.state.metadata.id, TRIAL_TAG: str(number)}
        if number == SWEEP_RUN_NUMBER:
            return self.client.create_run(self.experiment_id, tags=tags, run_name=self.state.metadata.name)
        result = self.state.trials[number].result
        started_at = int(1000 * (result.timing.finished_at - result.timing.seconds)) if result else None
        tags[CURVE_STEP_TAG] = "0"
        tags["mlflow.parentRunId"] = self.runs[SWEEP_RUN_NUMBER].info.run_id
        return self.client.create_run(self.experiment_id, started_at, tags, f"trial {number}")

    def _update_sweep_run(self, state: SweepState, rows_by_threat: Mapping[str, list[Row]]) -> None:
        """Its plots change with the trials' records. Its pages also show the driver's state."""
        run, disclosure = self.runs[SWEEP_RUN_NUMBER], self.disclosure
        status = summarize_status(state, self.driver)
        records = [[number, _hash_records(trial_state)] for number, trial_state in sorted(state.trials.items())]
        content_hash = compute_digest(records, state.spec, status.state, status.problems, str(state.storage))
        if run.data.tags.get(CONTENT_HASH_TAG) != content_hash:
            with self._stage_artifacts(run, EXPLORER_FILE) as directory:
                write_sweep_artifacts(state, rows_by_threat, disclosure, directory)
                (directory / EXPLORER_FILE).write_text(render_explorer(state, self.driver, disclosure), "utf-8")
                page = render_sweep_page(state, status, rows_by_threat, self.urls, directory)
                (directory / PAGE_FILE).write_text(page, "utf-8")
            self._set_tags(run, {CONTENT_HASH_TAG: content_hash})
        self._set_status(run, RUN_STATUSES[status.state])

    def _update_trial_run(self, trial_state: TrialState, rows: list[Row], params: Params) -> None:
        state, result, run = self.state, trial_state.result, self.runs[trial_state.trial.number]
        positions = [[row.threat, row.audit, row.on_front, row.knee, row.replicates] for row in rows]
        problem = [state.spec.threats, state.spec.objective_threat, self.disclosure, str(state.storage)]
        errors = [error for error in self.driver.problems if f"trial {trial_state.trial.number} " in error]
        content_hash = compute_digest(_hash_records(trial_state), params, positions, errors, *problem)
        training_state = get_training_state(trial_state, self.driver)
        is_stale = run.data.tags.get(CONTENT_HASH_TAG) != content_hash
        if is_stale or training_state == "running":
            # The first release logged each curve once, whole, and set no tag.
            logged_step = float(
                run.data.tags.get(CURVE_STEP_TAG, math.inf if "training/mse" in run.data.metrics else 0)
            )
            if points := [p for p in read_curves(state, trial_state.trial.number) if p["step"] > logged_step]:
                self._log_metrics(run, iterate_curve_metrics(points))
                self._set_tags(run, {CURVE_STEP_TAG: str(points[-1]["step"])})
        if is_stale:
            new_params = [param for param in list_params(trial_state, params) if param.key not in run.data.params]
            self.client.log_batch(run.info.run_id, params=new_params)
            self._log_metrics(run, iterate_result_metrics(state, trial_state, rows))
            with self._stage_artifacts(run, PAGE_FILE) as directory:
                write_trial_artifacts(state, trial_state, rows, self.disclosure, directory)
                page = render_trial_page(state, trial_state, rows, self.urls, self.disclosure, directory)
                (directory / PAGE_FILE).write_text(page, "utf-8")
            self._set_tags(run, build_tags(state, trial_state, rows) | {CONTENT_HASH_TAG: content_hash})
        is_abandoned = training_state == "pending" and self.driver.state != "running"
        end_time = int(1000 * result.timing.finished_at) if result else None
        self._set_status(run, "KILLED" if is_abandoned else RUN_STATUSES[training_state], end_time)

    def _set_status(self, run: Run, status: str, end_time: int | None = None) -> None:
        if run.info.status != status and status in ("RUNNING", "SCHEDULED"):
            self.client.update_run(run.info.run_id, status)
        elif run.info.status != status:
            self.client.set_terminated(run.info.run_id, status, end_time)

    def _log_metrics(self, run: Run, metrics: Iterable[Metric]) -> None:
        for batch in batched(metrics, MAX_METRICS_PER_REQUEST, strict=False):
            self.client.log_batch(run.info.run_id, metrics=list(batch))

    def _set_tags(self, run: Run, tags: Mapping[str, str]) -> None:
        self.client.log_batch(run.info.run_id, tags=[RunTag(name, value) for name, value in tags.items()])

    @contextmanager
    def _stage_artifacts(self, run: Run, main_file: str) -> Iterator[Path]:
        """Yield a temporary directory, and then upload its files as the artifacts of `run`."""
        with tempfile.TemporaryDirectory() as temporary_directory:
            yield (directory := Path(temporary_directory))
            self.client.log_artifacts(run.info.run_id, temporary_directory)
            table_paths = [*directory.glob("trials-*.json"), *directory.glob("attackers.json")]
        tables = json.dumps([{"path": path.name, "type": "table"} for path in table_paths])
        note = f"[Metrics and plots]({self.urls.get_artifact_url(run.info.run_id, main_file)})"
        is_new = TABLES_TAG not in run.data.tags and NOTE_TAG not in run.data.tags  # afterwards, the note is the user's
        self._set_tags(run, {TABLES_TAG: tables} | ({NOTE_TAG: note} if is_new else {}))


def _get_registration_tag(key: str) -> str:
    """Return the experiment's tag that says that its store has had the registration at `key`."""
    return f"funnel.registered.{compute_digest(key)}"


def _hash_records(trial_state: TrialState) -> str:
    finished_at = trial_state.result and trial_state.result.timing.finished_at
    measurements = [*sorted(trial_state.audits), *sorted(r.timing.finished_at for r in trial_state.metrics.values())]
    return compute_digest(finished_at, trial_state.failure, measurements)
