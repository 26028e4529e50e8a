"""One function for each command, which does its work through the API and prints the result."""

import shlex
from argparse import Namespace
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from funnel.core.errors import FunnelError
from funnel.sweep import api
from funnel.sweep.analysis.metrics import LinkMetrics
from funnel.sweep.analysis.rows import (
    Row,
    compute_hypervolume_history,
    list_front_rows,
    list_rows,
    list_trial_rows,
    resolve_threat,
)
from funnel.sweep.analysis.selection import AuditRequiredError
from funnel.sweep.cli.output import print_csv, print_json, print_latex, print_status, print_table, sanitize_text
from funnel.sweep.reporting.formatting import (
    format_metric_cells,
    format_quality_cells,
    format_resume_command,
    format_row_cells,
    format_threat,
    list_footnotes,
)
from funnel.sweep.scheduling.scheduler import JobScheduler
from funnel.sweep.state.repository import SweepState

MAX_CLASSES_SHOWN = 30
STATE_DESCRIPTIONS = {
    "running": "running; its driver is alive",
    "finished": "finished",
    "stopped": "unfinished; its driver was stopped",
    "killed": "unfinished; its driver was killed, or cannot reach the sweep directory",
    "failed": "its driver ended with an error",
}


def run_sweep(args: Namespace) -> None:
    output_directory = args.out or f"runs/{Path(args.spec).stem}"
    api.sweep(
        args.spec,
        output_directory,
        trials=args.trials,
        time_limit=args.time_limit,
        address=args.address,
        audit_trials=args.audit_trial,
        retry_failed=args.retry_failed,
        trust=args.trust,
        overrides=args.set,
    )
    state = SweepState.open(output_directory)
    for threat in state.spec.threats:
        _print_trial_table(state, threat, list_front_rows(state, threat))
    _print_warnings(state)
    directory = shlex.quote(output_directory)
    print_status(
        f"\nNext:\n  funnel ui {directory}\n  funnel front {directory} --plot front.png"
        f"\n  funnel pick {directory} --export bundle"
    )


def run_train(args: Namespace) -> None:
    output_directory = args.out or f"runs/{Path(args.spec).stem}-train"
    quality, bundle = api.train(args.spec, output_directory, overrides=args.set), f"{output_directory}/bundle"
    print_table(bundle, [format_quality_cells(quality)], ["Its leakage is unknown until it is audited."])
    override_options = [word for override in args.set for word in ("--set", override)]
    print_status(f"\nNext:\n  {shlex.join(['funnel', 'audit', bundle, args.spec, *override_options])}")


def run_check(args: Namespace) -> None:
    report = api.check(args.spec, overrides=args.set)
    print(sanitize_text("\n".join([*report.summary, ""])))
    for secret, classes in report.class_counts.items():
        rows = [{"class": name} | {split: f"{n:,}" for split, n in counts.items()} for name, counts in classes.items()]
        footnotes = [f"and {len(rows) - MAX_CLASSES_SHOWN:,} more classes"] if len(rows) > MAX_CLASSES_SHOWN else []
        print_table(
            f"secret {secret}: H(S) = {report.entropy_bits[secret]:.2f} bits", rows[:MAX_CLASSES_SHOWN], footnotes
        )
    costs = ", ".join(f"{name} {timedelta(seconds=round(seconds))}" for name, seconds in report.worker_seconds.items())
    print(f"contact sheet: {report.contact_sheet}")
    print(f"cost: about {timedelta(seconds=round(sum(report.worker_seconds.values())))} for one worker ({costs})")


def run_status(args: Namespace) -> None:
    status = api.status(args.directory)

    def print_summary() -> None:
        lines = [f"{status.sweep}: {STATE_DESCRIPTIONS[status.state]}", *status.describe_counts()]
        lines += [f"hypervolume against {threat}: {value:.3f}" for threat, value in status.hypervolume.items()]
        if status.remaining_seconds is not None:
            lines.append(f"time left: about {timedelta(seconds=round(status.remaining_seconds))}")
        print(sanitize_text("\n".join([*lines, *status.problems])))
        if status.jobs:
            print_table("", [{"job": j.job, "node": j.node, "progress": f"{j.progress:.0%}"} for j in status.jobs])

    _print_result(status, args.format, print_summary)


def run_logs(args: Namespace) -> None:
    print(sanitize_text(api.logs(args.directory, args.trial).expandtabs() or "No job has logged anything.\n"), end="")


def run_front(args: Namespace) -> None:
    # The titles and warnings need each sweep's state, so this does what `api.front` does without reading it twice.
    states = [SweepState.open(directory) for directory in args.directories]
    tables = [(list_rows if args.all else list_front_rows)(state, args.threat) for state in states]
    if args.plot:
        api.plot(args.directories, args.plot, threat=args.threat)

    def print_tables() -> None:
        for state, rows in zip(states, tables, strict=True):
            _print_trial_table(state, args.threat, rows)

    if args.format == "latex":
        print_latex([{"sweep": row.sweep} | format_row_cells(row) for rows in tables for row in rows])
    else:
        _print_result([row for rows in tables for row in rows], args.format, print_tables)
    for state in states:
        _print_warnings(state)


def run_ui(args: Namespace) -> None:
    api.ui(args.directory, port=args.port, browser=not args.no_browser, trust=args.trust)


def run_pick(args: Namespace) -> None:
    try:
        row = api.pick(
            args.directory,
            max_leakage=_keep_strictest_limits(args.max_leakage),
            max_accuracy=_keep_strictest_limits(args.max_accuracy),
            max_best_tenth_leakage=_keep_strictest_limits(args.max_best_tenth_leakage),
            min_ssim=args.min_ssim,
            min_ssim_p5=args.min_ssim_p5,
            confirm=not args.no_confirm,
            certified=args.certified,
            trial=args.trial,
            threat=args.threat,
            export=args.export,
            onnx=args.onnx,
            register=args.register,
            trust=args.trust,
        )
    except AuditRequiredError as error:
        command = format_resume_command(SweepState.open(args.directory), error.trial)
        raise FunnelError(f"{error}:\n  {command}") from error

    def print_threats() -> None:
        title = f"trial {row.trial}: {format_row_cells(row)['settings']}"
        _print_threat_table(title, list_trial_rows(SweepState.open(args.directory), row.trial))

    _print_result(row, args.format, print_threats)
    if args.export:
        print_status(f"Exported to {args.export}; its README.md is the model card.")
    if args.register:
        print_status(f"Registered as models:/{args.register}@picked.")


def run_audit(args: Namespace) -> None:
    rows = api.audit(args.bundle, args.spec, trust=args.trust, overrides=args.set)
    _print_result(rows, args.format, lambda: _print_threat_table(args.bundle, rows))


def run_evaluate(args: Namespace) -> None:
    points = api.evaluate(
        args.bundle,
        args.spec,
        channels=args.channel or api.DEFAULT_CHANNELS,
        snrs_db=args.snr or api.DEFAULT_SNRS_DB,
        gap_db=args.gap,
        audit=not args.no_audit,
        images=args.images,
        plot=args.plot,
        trust=args.trust,
        overrides=args.set,
    )
    rows = [
        ({"bundle": point.bundle} if len(args.bundle) > 1 else {})
        | {"channel": point.channel, "Bob dB": f"{point.bob_snr_db:g}"}
        | (format_metric_cells(point) if isinstance(point, LinkMetrics) else format_quality_cells(point))
        for point in points
    ]
    audited = [point for point in points if isinstance(point, LinkMetrics)]
    footnotes = [f"Eve's SNR is {args.gap:g} dB below Bob's.", *list_footnotes(audited)] if audited else []
    _print_result(points, args.format, lambda: print_table(", ".join(args.bundle), rows, footnotes))
    print_status(f"Plotted in {args.plot}.")


def _keep_strictest_limits(limits: list[tuple[str | None, float]]) -> dict[str | None, float]:
    return dict(sorted(limits, key=lambda limit: -limit[1]))


def _print_result(result: Any, output_format: str, print_as_table: Callable[[], None]) -> None:
    if output_format == "table":
        print_as_table()
    else:
        {"json": print_json, "csv": print_csv}[output_format](result)


def _print_trial_table(state: SweepState, threat: str | None, rows: Sequence[Row]) -> None:
    threat = resolve_threat(state.spec, threat)
    title = f"{state.metadata.name}, against {threat}: {format_threat(state.spec, threat)}"
    if rows:
        hypervolume_note = f"The front's hypervolume is {compute_hypervolume_history(state, threat)[-1][1]:.3f}."
        print_table(title, [format_row_cells(row) for row in rows], [hypervolume_note, *list_footnotes(rows)])
    else:
        print(sanitize_text(f"{title}\nNo trial has had the full audit yet."))


def _print_threat_table(title: str, rows: Sequence[LinkMetrics]) -> None:
    cells = [{"threat": row.threat} | format_metric_cells(row) | {"attacker": row.attacker} for row in rows]
    print_table(title, cells, list_footnotes(rows))


def _print_warnings(state: SweepState) -> None:
    for number, trial_state in state.trials.items():
        if trial_state.failure:
            print_status(f"Trial {number} failed: {trial_state.failure}")
    if any(trial_state.failure for trial_state in state.trials.values()):
        directory = shlex.quote(str(state.storage))
        print_status(f"To see why, run `funnel logs {directory} --trial N`. `sweep --retry-failed` runs them again.")
    if not JobScheduler(state).is_sweep_finished():
        print_status(f"This sweep is unfinished, so its front may change. To resume:\n  {format_resume_command(state)}")
