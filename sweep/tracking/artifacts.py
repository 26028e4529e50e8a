"""Writes the artifacts of the sweep's MLflow run and of each trial's."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from funnel.sweep.analysis.metrics import collect_attacks, find_strongest_attack
from funnel.sweep.analysis.rows import Row
from funnel.sweep.reporting.disclosure import Disclosure
from funnel.sweep.reporting.formatting import format_row_cells, list_columns
from funnel.sweep.reporting.plots.front import plot_fronts
from funnel.sweep.reporting.plots.images import plot_confusion_matrix, plot_reconstructions
from funnel.sweep.reporting.plots.search import plot_hypervolume, plot_parameters
from funnel.sweep.reporting.plots.series import FrontSeries
from funnel.sweep.reporting.plots.style import save_figure
from funnel.sweep.spec.model import Spec
from funnel.sweep.state import paths
from funnel.sweep.state.logs import read_trial_logs
from funnel.sweep.state.repository import SweepState, TrialState
from funnel.sweep.state.serialization import to_json_value
from funnel.sweep.storage.base import read_if_exists

EXPLORER_FILE, LOG_FILE = "explorer.html", "log.txt"


def write_sweep_artifacts(
    state: SweepState, rows_by_threat: Mapping[str, list[Row]], disclosure: Disclosure, directory: Path
) -> None:
    _write_json(directory / paths.SPEC_KEY, to_json_value(state.spec), disclosure)
    save_figure(plot_parameters(state), directory / "parameters.png")
    save_figure(plot_hypervolume(state), directory / "hypervolume.png")
    for index, (threat, rows) in enumerate(rows_by_threat.items()):
        figure = plot_fronts([FrontSeries.from_state(state, threat)])
        for suffix in ("png", "pdf"):
            save_figure(figure, directory / f"front-{index}.{suffix}")
        if disclosure.images and (front_rows := [row for row in rows if row.is_listed]):
            save_figure(plot_reconstructions(state, front_rows), directory / f"pictures-{index}.png")
        _write_table(directory / f"trials-{index}.json", list(map(format_row_cells, rows)))


def write_trial_artifacts(
    state: SweepState, trial_state: TrialState, rows: list[Row], disclosure: Disclosure, directory: Path
) -> None:
    trial, data = trial_state.trial, state.metadata.data
    provenance = {"spec": state.spec, "trial": trial, "data": data, "result": trial_state.result}
    _write_json(directory / "repeat.json", {name: to_json_value(item) for name, item in provenance.items()}, disclosure)
    if log := read_trial_logs(state.storage, trial):
        (directory / LOG_FILE).write_text(disclosure.redact_text(log), "utf-8")
    if not trial_state.is_trained:
        return
    if weights := read_if_exists(state.storage, paths.get_trial_weights_key(trial.number)):
        (directory / paths.WEIGHTS_FILE).write_bytes(weights)
    for index, row in enumerate(rows if disclosure.images else ()):
        save_figure(plot_reconstructions(state, [row]), directory / f"pictures-{index}.png")
    for threat_index, (threat, wiretap) in enumerate(state.spec.wiretaps.items()):
        attacks = collect_attacks(trial_state.list_audits(state.spec.audit), wiretap)
        for secret_index, secret in enumerate(data.secrets):
            if secret.name in attacks and (attack := find_strongest_attack(attacks[secret.name], "test")).confusion:
                figure = plot_confusion_matrix(attack, secret.classes, threat)
                save_figure(figure, directory / f"confusion-{threat_index}-{secret_index}.png")
    _write_table(directory / "attackers.json", _list_attack_rows(state.spec, trial_state))


def _list_attack_rows(spec: Spec, trial_state: TrialState) -> list[dict[str, Any]]:
    rows = []
    for record in trial_state.audits.values():
        identity = record.audit.wiretap.identity
        threats = [name for name, wiretap in spec.wiretaps.items() if wiretap.identity == identity]
        for attack in record.audit.attacks:
            score = attack.scores["test"]
            rows.append(
                {
                    "attacker": attack.attacker,  # by default, MLflow shows only the first four columns
                    "bits": f"{score.bits.value:.3f} [{score.bits.low:.3f}, {score.bits.high:.3f}]",
                    "threat": ", ".join(threats) or identity,
                    "audit.steps": record.settings.steps,
                    "secret": attack.secret,
                    "accuracy": round(score.accuracy.value, 3),
                    "seconds": round(attack.seconds, 1),
                    "still improving": attack.still_improving,
                }
            )
    return rows


def _write_json(path: Path, value: Any, disclosure: Disclosure) -> None:
    path.write_text(json.dumps(disclosure.redact_value(value), indent=1))


def _write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write `rows` in the format of `mlflow.log_table`, which can only append."""
    columns = list_columns(rows)
    path.write_text(json.dumps({"columns": columns, "data": [[row.get(name, "") for name in columns] for row in rows]}))
