"""The parameters, metrics and tags of a trial's MLflow run. `rows` is the trial's row under each threat."""

import json
import math
import re
import time
import zlib
from collections.abc import Iterator
from dataclasses import replace

from mlflow.entities import Metric, Param

from funnel.core.custom import get_basename
from funnel.sweep.analysis.rows import Row
from funnel.sweep.spec.model import Params
from funnel.sweep.state import paths
from funnel.sweep.state.repository import SweepState, TrialState
from funnel.sweep.state.serialization import to_json_value
from funnel.sweep.storage.base import read_if_exists

MAX_KEY_LENGTH = 200
LEAKAGE_METRICS = (
    "leakage_bits",
    "leakage_upper_bound_bits",
    "best_tenth_bits",
    "accuracy",
    "balanced_accuracy",
    "cotrained_bits",
    "cotrained_threat_bits",
)


def list_params(trial_state: TrialState, distinguishing_params: Params) -> list[Param]:
    """Return the trial's parameters. An extended sweep may add some, but none changes, which MLflow requires."""
    trial = trial_state.trial
    training = replace(trial.recipe.training, loss=get_basename(trial.recipe.training.loss_name))
    settings = {} if trial.origin == "baseline" else to_json_value(training) | {"seed": trial.recipe.seed}
    params = distinguishing_params | settings
    return [Param(_to_key(name), str(value)) for name, value in params.items()]


def _to_key(name: str) -> str:
    """Return `name` without the characters that MLflow rejects. A checksum keeps changed names distinct."""
    key = re.sub(r"[^\w. -]", "_", name)[:MAX_KEY_LENGTH]
    return key if key == name else f"{key}-{zlib.crc32(name.encode()):08x}"


def read_curves(state: SweepState, number: int) -> list[dict[str, float]]:
    """Return the points of the trial's training curves so far."""
    return list(json.loads(read_if_exists(state.storage, paths.get_curves_key(number)) or b"[]"))


def iterate_curve_metrics(points: list[dict[str, float]]) -> Iterator[Metric]:
    now = int(1000 * time.time())
    for point in points:
        step = int(point["step"])
        yield from (Metric(f"training/{name}", value, now, step) for name, value in point.items() if name != "step")


def iterate_result_metrics(state: SweepState, trial_state: TrialState, rows: list[Row]) -> Iterator[Metric]:
    """Yield the trial's final metrics. Their timestamps are the stored ones, so logging them again adds nothing."""
    if not (trial_state.result and trial_state.is_trained):
        return
    trained_at = int(1000 * trial_state.result.timing.finished_at)
    audited_at = int(1000 * max((record.timing.finished_at for record in trial_state.audits.values()), default=0))
    # MLflow shows the value with the highest step, and the sweep's clock advances even if a trial is trained again.
    step = math.ceil(max((record.timing.elapsed for record in trial_state.audits.values()), default=0))
    quality = trial_state.get_quality("test", state.spec) or trial_state.result.quality["test"]
    for name in ("ssim", "ssim_p5", "psnr"):
        yield Metric(name, getattr(quality, name).value, trained_at, 0)
    measured_at = int(1000 * max((record.timing.finished_at for record in trial_state.metrics.values()), default=0))
    for name, estimate in quality.metrics.items():
        yield Metric(_to_key(name), estimate.value, measured_at, 0)
    for row in rows:
        # MLflow rejects many characters in a key, so it has the threat's index and not its name.
        is_objective = row.threat == state.spec.objective_threat
        prefix = "" if is_objective else f"threat_{list(state.spec.threats).index(row.threat)}/"
        for name in LEAKAGE_METRICS:
            if (value := getattr(row, name)) is not None:
                yield Metric(prefix + name, value if row.conclusive else math.nan, audited_at, step)


def build_tags(state: SweepState, trial_state: TrialState, rows: list[Row]) -> dict[str, str]:
    objective_row = next((row for row in rows if row.threat == state.spec.objective_threat), None)
    return {
        "origin": trial_state.trial.origin,
        "audit": objective_row.audit if objective_row else "none",
        "confirmed": str(bool(objective_row and objective_row.confirmed)).lower(),
        "conclusive": str(bool(objective_row and objective_row.conclusive)).lower(),
        "on_front": str(bool(objective_row and objective_row.on_front)).lower(),
        "fronts": ", ".join(row.threat for row in rows if row.on_front),
        "data_fingerprint": state.metadata.data.fingerprint,
    }
