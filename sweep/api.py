"""The Python API: one function for each command. Importing it is fast, because each function imports what it needs.

A `spec` is a path, the name of a shipped spec, or a dictionary. `overrides` is a list of `dotted.key=value`, or a
dictionary by dotted key. A dictionary may hold classes.
Invalid input raises `InputError`, and any other incomplete operation raises `FunnelError`.
"""

# Without this, `inspect.signature` would evaluate the annotations, whose types are imported only for type checkers.
from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from funnel.core.durations import parse_duration
from funnel.core.errors import FunnelError, InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from optuna import Study

    from funnel.models.link import Link
    from funnel.sweep.analysis.metrics import AuditedPoint, LinkMetrics, QualityMetrics, QualityPoint
    from funnel.sweep.analysis.rows import Row
    from funnel.sweep.reporting.status import SweepStatus
    from funnel.sweep.spec.loader import SpecSource
    from funnel.sweep.spec.model import Spec
    from funnel.sweep.spec.overrides import Overrides
    from funnel.sweep.state.repository import SweepState
    from funnel.sweep.workflows.check import CheckReport

__all__ = [
    "FunnelError",
    "InputError",
    "audit",
    "check",
    "evaluate",
    "front",
    "load_link",
    "load_study",
    "logs",
    "pick",
    "plot",
    "status",
    "sweep",
    "train",
    "ui",
]

DEFAULT_CHANNELS = ("awgn", "rayleigh", "nakagami")
DEFAULT_SNRS_DB = (5.0, 10.0, 15.0, 20.0, 25.0)
DEFAULT_GAP_DB = 5.0

type Limit = float | Mapping[str | None, float] | None  # for every secret, or by secret


def sweep(
    spec: SpecSource,
    out: str | Path,
    *,
    trials: int | None = None,
    time_limit: float | str = math.inf,
    address: str | None = None,
    audit_trials: Sequence[int] = (),
    retry_failed: bool = False,
    trust: bool = False,
    overrides: Overrides = (),
) -> list[Row]:
    """Start, resume or extend the sweep in `out`, and return its front. `time_limit` is seconds, or such as "1h".

    With `trust`, the programs of the spec's `baselines` run.
    """
    deadline = time.monotonic() + (parse_duration(time_limit) if isinstance(time_limit, str) else time_limit)
    loaded_spec = _load_spec(spec, overrides, {} if trials is None else {"trials": trials})
    from funnel.sweep.analysis.rows import list_front_rows
    from funnel.sweep.storage import open_storage
    from funnel.sweep.workflows.sweep import run_sweep

    state = run_sweep(loaded_spec, open_storage(out), address, deadline, audit_trials, retry_failed, trust)
    return list_front_rows(state)


def train(spec: SpecSource, out: str | Path, *, overrides: Overrides = ()) -> QualityMetrics:
    """Train one link with the spec's `training`, write it to `out/bundle`, and return the quality of Bob's images."""
    loaded_spec = _load_spec(spec, overrides)
    from funnel.sweep.workflows.train import train_link

    return train_link(loaded_spec, _to_local_path(out))


def check(spec: SpecSource, *, overrides: Overrides = ()) -> CheckReport:
    """Validate `spec`, and return a description of its data and its cost."""
    loaded_spec = _load_spec(spec, overrides)
    from funnel.sweep.workflows.check import check_spec

    return check_spec(loaded_spec)


def status(directory: str | Path) -> SweepStatus:
    """Return how far the sweep in `directory` has come, and what its driver is doing."""
    from funnel.sweep.reporting.status import summarize_status
    from funnel.sweep.state.driver_status import read_driver_status

    state = _open_sweep(directory)
    driver = read_driver_status(state.storage)
    return summarize_status(state.refresh(), driver)


def logs(directory: str | Path, trial: int) -> str:
    """Return the output and the tracebacks of the jobs of `trial`."""
    from funnel.sweep.state.logs import read_trial_logs

    state = _open_sweep(directory)
    trial_state = state.get_trial(trial)
    failure_note = f"Trial {trial} failed: {trial_state.failure}\n" if trial_state.failure else ""
    return read_trial_logs(state.storage, trial_state.trial) + failure_note


def front(folder: str | Path, *, threat: str | None = None, all_trials: bool = False) -> list[Row]:
    """Return the front of the sweep in `folder`, with its references, or with `all_trials` every audited trial."""
    from funnel.sweep.analysis.rows import list_front_rows, list_rows

    return (list_rows if all_trials else list_front_rows)(_open_sweep(folder), threat)


def plot(
    folders: str | Path | Sequence[str | Path], file: str | Path | None = None, *, threat: str | None = None
) -> Figure:
    """Return a figure of the fronts of one sweep or several. `file` gets it as PNG, PDF, SVG or an HTML page."""
    from funnel.sweep.reporting.explorer import save_explorer
    from funnel.sweep.reporting.plots.front import list_front_series, plot_fronts, save_front_plot

    states = list(map(_open_sweep, _to_list(folders)))
    figure, path = plot_fronts(fronts := list_front_series(states, threat)), file and _to_local_path(file)
    if isinstance(path, Path) and len(states) == 1 and path.suffix.lower() == ".html":
        save_explorer(states[0], threat, path)
    elif isinstance(path, Path):
        save_front_plot(fronts, figure, path)
    return figure


def load_study(directory: str | Path) -> Study:
    """Return the sweep as an Optuna study, whose objectives are quality and the fraction of H(S) that leaks."""
    from funnel.sweep.search.study import build_study

    return build_study(_open_sweep(directory))


def load_link(directory: str | Path, trial: int | None = None, *, trust: bool = False) -> Link:
    """Return the frozen link of the bundle in `directory` or, given `trial`, of that trial of the sweep there."""
    from funnel.models.bundle import load_bundle
    from funnel.models.device import CPU
    from funnel.sweep.reporting.export import restore_trial_link

    if trial is None:
        return load_bundle(_to_local_path(directory), CPU, trust)
    return restore_trial_link(_open_sweep(directory), trial, trust)


def pick(
    folder: str | Path,
    *,
    max_leakage: Limit = None,
    max_accuracy: Limit = None,
    max_best_tenth_leakage: Limit = None,
    min_ssim: float | None = None,
    min_ssim_p5: float | None = None,
    confirm: bool = True,
    certified: bool = False,
    trial: int | None = None,
    threat: str | None = None,
    export: str | Path | None = None,
    onnx: bool = False,
    register: str | None = None,
    trust: bool = False,
) -> Row:
    """Select a trial, write it to the directory `export`, and register it as the model `register`.

    Unless the upper bound proves a limit on Eve, the trial's attackers continue until they confirm it, which can take
    long. Without `confirm`, the audits so far decide. With `certified`, only the upper bound does.
    """
    from funnel.sweep.analysis.constraints import Constraints, PendingConfirmation
    from funnel.sweep.analysis.selection import select_trial
    from funnel.sweep.reporting.formatting import format_constraints

    if onnx and export is None:
        raise InputError("`onnx` needs `export`")
    eve_limits = {
        "max_leakage": max_leakage,
        "max_best_tenth_leakage": max_best_tenth_leakage,
        "max_accuracy": max_accuracy,
    }
    quality_limits = {"min_ssim": min_ssim, "min_ssim_p5": min_ssim_p5}
    constraints = Constraints(
        eve_limits={name: limits for name, limit in eve_limits.items() if (limits := _to_secret_limits(limit))},
        quality_limits={name: limit for name, limit in quality_limits.items() if limit is not None},
        evidence="certified" if certified else "confirmed" if confirm else "audited",
    )
    state = _open_sweep(folder)
    while isinstance(row := select_trial(state, constraints, trial, threat), PendingConfirmation):
        from funnel.sweep.workflows.confirm import run_confirmation_round

        run_confirmation_round(state, row, trust)
    trusted_classes = state.trials[row.trial].trial.recipe.link_classes if trust else set()
    limits_text = format_constraints(constraints, threat)
    if export is not None:
        from funnel.sweep.reporting.export import export_trial

        export_trial(state, row.trial, _to_local_path(export), trusted_classes, onnx, limits_text)
    if register is not None:
        from funnel.sweep.state.records import Registration
        from funnel.sweep.tracking.sync import register_trial

        register_trial(
            state, Registration(name=register, trial=row.trial, limits=limits_text, threat=threat), trusted_classes
        )
    return row


def audit(bundle: str | Path, spec: SpecSource, *, trust: bool = False, overrides: Overrides = ()) -> list[LinkMetrics]:
    """Run the full audit on `bundle`, and return its metrics under each of the spec's threats."""
    loaded_spec = _load_spec(spec, overrides)
    from funnel.sweep.workflows.evaluate import BundleEvaluator

    return BundleEvaluator(str(bundle), _to_local_path(bundle), loaded_spec, trust).audit_threats()


def evaluate(
    bundle: str | Path | Sequence[str | Path],
    spec: SpecSource,
    *,
    channels: Sequence[str] = DEFAULT_CHANNELS,
    snrs_db: Sequence[float] = DEFAULT_SNRS_DB,
    gap_db: float = DEFAULT_GAP_DB,
    audit: bool = True,
    images: str | Path | None = None,
    plot: str | Path | None = None,
    trust: bool = False,
    overrides: Overrides = (),
) -> Sequence[AuditedPoint | QualityPoint]:
    """Audit one bundle or several on each of `channels` at each of Bob's `snrs_db`.

    Without `audit`, only score Bob's images. With `images`, score the photographs in that directory.
    """
    loaded_spec = _load_spec(spec, overrides)
    from funnel.sweep.reporting.plots.evaluation import plot_evaluation
    from funnel.sweep.reporting.plots.style import save_figure, validate_suffix

    if plot is not None:
        validate_suffix(_to_local_path(plot))
    from funnel.sweep.workflows.evaluate import BundleEvaluator

    points: list[AuditedPoint | QualityPoint] = []
    for evaluator in [BundleEvaluator(str(b), _to_local_path(b), loaded_spec, trust) for b in _to_list(bundle)]:
        if images:
            points += evaluator.evaluate_photographs(_to_local_path(images), channels, snrs_db)
        elif audit:
            points += evaluator.audit_conditions(channels, snrs_db, gap_db)
        else:
            points += evaluator.evaluate_quality(channels, snrs_db)
    if plot is not None:
        save_figure(plot_evaluation(points), _to_local_path(plot))
    return points


def ui(folder: str | Path, *, port: int | None = None, browser: bool = True, trust: bool = False) -> None:
    """Serve the sweep in `folder` with MLflow on loopback, until interrupted."""
    state = _open_sweep(folder)
    from funnel.sweep.tracking.server import serve_sweep

    serve_sweep(state, port, browser, trust)


def _load_spec(source: SpecSource, *override_groups: Overrides) -> Spec:
    """Callers do this before their slow imports, so that a mistake in a spec is reported at once."""
    from funnel.sweep.spec.loader import load_spec

    return load_spec(source, *override_groups)


def _open_sweep(location: str | Path) -> SweepState:
    from funnel.sweep.state.repository import SweepState

    return SweepState.open(location)


def _to_list(locations: str | Path | Sequence[str | Path]) -> Sequence[str | Path]:
    return [locations] if isinstance(locations, str | Path) else locations


def _to_secret_limits(limit: Limit) -> Mapping[str | None, float]:
    return {None: limit} if isinstance(limit, int | float) else limit or {}


def _to_local_path(path: str | Path) -> Path:
    if "://" in str(path):
        raise InputError(f"{path}: must be a local path; only a sweep directory can be a URL")
    return Path(path).expanduser().absolute()
