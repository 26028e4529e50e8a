"""Formats metrics, threats and commands as plain text, for terminals, pages and plots."""

import math
import shlex
from collections.abc import Iterable, Mapping, Sequence

from funnel.sweep.analysis.constraints import EVE_METRICS, QUALITY_METRICS, Constraints
from funnel.sweep.analysis.metrics import AuditLevel, LeakageMetrics, LinkMetrics, QualityMetrics
from funnel.sweep.analysis.quality_axis import get_metric_label
from funnel.sweep.analysis.replicates import ReplicateMetrics, Spread
from funnel.sweep.analysis.rows import Row
from funnel.sweep.spec.model import Spec
from funnel.sweep.state import paths
from funnel.sweep.state.repository import SweepState

type Cells = dict[str, str]  # one row of a table, by column name

LOWER_BOUND_NOTE = (
    "bits: a lower bound, with its 95% interval. A stronger attacker may learn more, up to the upper bound."
)


def list_columns(rows: Iterable[Mapping[str, object]]) -> list[str]:
    """Return the names of the columns that any of `rows` has. The settings are the last, because they are wide."""
    return sorted(dict.fromkeys(name for row in rows for name in row), key=lambda name: name == "settings")


def format_params(params: Mapping[str, object]) -> str:
    return " ".join(
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}" for name, value in params.items()
    )


def format_threat(spec: Spec, name: str) -> str:
    threat, wiretap = spec.threats[name], spec.wiretaps[name]
    eves = f"{len(threat.snrs_db)} Eves {'colluding' if threat.colluding else 'acting alone, the best'}"
    snrs = ", ".join(f"{snr:g}" for snr in wiretap.snrs_db)
    knowledge = "knowing the gains" if threat.knows_channel else "not knowing the gains"
    return f"{'one Eve' if len(threat.snrs_db) == 1 else eves} at {snrs} dB, {wiretap.channel.identity}, {knowledge}"


def format_leakage(leakage: LeakageMetrics, audit: AuditLevel) -> str:
    if not leakage.conclusive:
        return "inconclusive"
    low, high = leakage.leakage_interval_bits
    prefix, suffix = (
        "" if audit == "full" else "≥ ",
        "✓" if leakage.confirmed else "↑" if leakage.still_improving else "",
    )
    return f"{prefix}{leakage.leakage_bits:.2f} [{low:.2f}, {high:.2f}]{suffix}"


def format_quality_cells(quality: QualityMetrics) -> Cells:
    cells = {"SSIM": f"{quality.ssim:.3f}", "p5": f"{quality.ssim_p5:.2f}", "PSNR": f"{quality.psnr:.1f}"}
    return cells | {get_metric_label(name): f"{value:#.3g}" for name, value in quality.metrics.items()}


def format_metric_cells(metrics: LinkMetrics) -> Cells:
    cells = format_quality_cells(metrics)
    for name, leakage in metrics.secrets.items():
        prefix = f"{name} " if len(metrics.secrets) > 1 else ""
        cells[f"{prefix}bits"] = format_leakage(leakage, metrics.audit)
        cells[f"{prefix}upper bound"] = _format_upper_bound(leakage)
    if isinstance(metrics, Row):
        cells["co-trained"] = "" if metrics.cotrained_threat_bits is None else f"{metrics.cotrained_threat_bits:.2f}"
    cells |= {"best tenth": f"{metrics.best_tenth_bits:.2f}", "accuracy": f"{metrics.accuracy:.0%}"}
    return cells | (
        _format_replicate_cells(metrics.replicates) if isinstance(metrics, Row) and metrics.replicates else {}
    )


def _format_replicate_cells(replicates: ReplicateMetrics) -> Cells:
    def format_spread(spread: Spread, digits: int) -> str:
        return f"{spread.mean:.{digits}f}" + ("" if spread.std is None else f" ± {spread.std:.{digits}f}")

    cells = {"seeds": str(len(replicates.trials))}
    for name, spread in replicates.quality.items():
        cells[f"mean {get_metric_label(name)}"] = format_spread(spread, 1 if name == "psnr" else 3)
    for name, spread in replicates.leakage_bits.items():
        column = f"mean {name} bits" if len(replicates.leakage_bits) > 1 else "mean bits"
        cells[column] = format_spread(spread, 2) if replicates.conclusive else "inconclusive"
    return cells


def _format_upper_bound(leakage: LeakageMetrics) -> str:
    """Round up, so that the text is a bound too."""
    bits = math.ceil(round(100 * leakage.leakage_upper_bound_bits, 6)) / 100
    return "H(S)" if bits >= leakage.entropy_bits else f"{bits:.2f}"


def format_row_cells(row: Row) -> Cells:
    marker = " knee" if row.knee else "" if row.on_front or row.baseline else " off"
    settings = format_params(row.params)
    if row.replicate_of is not None:
        marker, settings = "", f"{row.role}: {settings}"
    if row.undefended:
        settings = f"undefended {format_params({k: value for k, value in row.params.items() if k != 'w'})}".strip()
    return {"trial": f"{row.trial}{marker}", **format_metric_cells(row), "settings": settings}


def list_footnotes(rows: Sequence[LinkMetrics]) -> list[str]:
    """Return the explanations that a table of `rows` needs."""
    leakages = [leakage for row in rows for leakage in row.secrets.values()]
    secret_notes = [
        f"The secret {leakage.secret} has H(S) = {leakage.entropy_bits:.2f} bits; "
        f"guessing its majority class scores {leakage.majority_accuracy:.0%}."
        for leakage in {leakage.secret: leakage for leakage in leakages}.values()
    ]
    is_needed = {
        "best tenth: the bits in the top decile of Eve's SNR.": True,
        "off: not on the front.": any(isinstance(row, Row) and not row.on_front and not row.baseline for row in rows),
        "mean: of retrained replicates with independent seeds, ± their standard deviation.": any(
            isinstance(row, Row) and row.replicates for row in rows
        ),
        "≥: the audit is partial.": any(row.audit != "full" for row in rows),
        "co-trained: the bits that the training adversary extracts at this threat's SNR.": any(
            isinstance(row, Row) for row in rows
        ),
        "↑: the attacker was still improving. Under a limit, pick continues it.": any(
            item.still_improving for item in leakages
        ),
        "✓: the confirmation audit has converged.": any(item.confirmed for item in leakages),
    }
    reasons = dict.fromkeys(f"inconclusive: {item.inconclusive_reason}." for item in leakages if not item.conclusive)
    return [*secret_notes, LOWER_BOUND_NOTE, *(note for note in is_needed if is_needed[note]), *reasons]


def format_constraints(constraints: Constraints, threat: str | None) -> str:
    limits = [
        f"at most {value:g} {EVE_METRICS[name].unit}" + (f" for {secret}" if secret else "")
        for name, secret_limits in constraints.eve_limits.items()
        for secret, value in secret_limits.items()
    ]
    limits += [f"{QUALITY_METRICS[name][1]} at least {value:g}" for name, value in constraints.quality_limits.items()]
    evidence = {
        "audited": "the audits so far, without a confirmation",
        "confirmed": "a confirmation audit, except where the upper bound proves it",
        "certified": "the upper bound",
    }[constraints.evidence]
    scope = f"the threat {threat}" if threat else "every threat"
    return (", ".join(limits) or "none") + (f"; held to {evidence}, under {scope}" if constraints.eve_limits else "")


def format_resume_command(state: SweepState, audit_trial: int | None = None) -> str:
    """Return the shell command that resumes the sweep and, given `audit_trial`, completes that trial's audit."""
    # Code that only the sweep directory names must not run without consent, so the user supplies their own spec.
    spec = "SPEC" if state.spec.runs_user_code else f"{state.storage}/{paths.SPEC_KEY}"
    audit_option = [] if audit_trial is None else ["--audit-trial", str(audit_trial)]
    return shlex.join(["funnel", "sweep", spec, "--out", str(state.storage), *audit_option])
