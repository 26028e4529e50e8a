"""The explorer's data. It has the values that `pick --no-confirm` compares, so the page only compares them too."""

import base64
import io
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from funnel.core.errors import FunnelError
from funnel.sweep.analysis.constraints import Constraints, get_max_quality_limit, summarize_evidence
from funnel.sweep.analysis.metrics import collect_attacks
from funnel.sweep.analysis.quality_axis import QualityAxis
from funnel.sweep.analysis.rows import Row, list_rows
from funnel.sweep.analysis.selection import list_candidates, select_trial
from funnel.sweep.reporting.disclosure import Disclosure
from funnel.sweep.reporting.formatting import format_metric_cells, format_row_cells, format_threat
from funnel.sweep.reporting.plots.images import read_example_images
from funnel.sweep.reporting.status import summarize_status
from funnel.sweep.state.driver_status import DriverStatus
from funnel.sweep.state.repository import SweepState

MAX_IMAGE_GRIDS = 200  # those of the fronts come first
MAX_GRID_WIDTH = 576


def build_page_data(state: SweepState, driver: DriverStatus, disclosure: Disclosure) -> dict[str, Any]:
    spec, status = state.spec, summarize_status(state, driver)
    axis = QualityAxis.from_metadata(state.metadata)
    rows = [row for threat in spec.threats for row in list_rows(state, threat) if row.replicate_of is None]
    illustrated = sorted(rows, key=lambda row: not row.is_listed)[:MAX_IMAGE_GRIDS]
    images = {(row.trial, row.threat): _encode_images(state, row) for row in illustrated if disclosure.images}
    trials: dict[int, dict[str, Any]] = {}
    for row in rows:
        trial = trials.setdefault(row.trial, _describe_trial(state, row))
        trial["results"].append(_describe_result(state, row, images))
    return {
        "name": state.metadata.name,
        "directory": shlex.quote(str(state.storage)) if disclosure.paths else "DIR",
        "trustFlag": " --trust" if spec.runs_user_code else "",
        "status": "; ".join([status.state, *status.describe_counts()]),
        "problems": list(map(disclosure.redact_text, status.problems)),
        "axis": {"label": axis.label, "sign": axis.sign, "isSsim": axis.name == "ssim"},
        "hasImages": disclosure.images,
        "secrets": [{"name": name, "quoted": shlex.quote(f"{name}=")} for name in spec.data.secret_names],
        "views": [_describe_view(state, threat) for threat in [None] * (len(spec.threats) > 1) + list(spec.threats)],
        "trials": list(trials.values()),
    }


def _describe_view(state: SweepState, threat: str | None) -> dict[str, Any]:
    """Describe the picks under `threat`, or under all threats if it is None."""
    spec, constraints, knee = state.spec, Constraints(evidence="audited"), None
    threats, ranking_threat = list(spec.threats) if threat is None else [threat], threat or spec.objective_threat
    with suppress(FunnelError):
        knee = select_trial(state, constraints, None, threat).trial
    points = list_candidates(state, constraints, ranking_threat, threats)
    return {
        "label": "every threat" if threat is None else f"{threat}: {format_threat(spec, threat)}",
        "flag": "" if threat is None or len(spec.threats) == 1 else f" {shlex.quote(f'--threat={threat}')}",
        "threats": threats,
        "rankingThreat": ranking_threat,
        "knee": knee,
        "byQuality": sorted(points, key=lambda number: (-points[number][0], points[number][1])),
        "byLeakage": sorted(points, key=lambda number: (points[number][1], -points[number][0])),
    }


def _describe_trial(state: SweepState, row: Row) -> dict[str, Any]:
    return {
        "number": row.trial,
        "role": row.role,
        "isBaseline": row.baseline is not None,
        "settings": format_row_cells(row)["settings"],
        "quality": QualityAxis.from_metadata(state.metadata).get_value(row),
        "maxSsimLimit": get_max_quality_limit(state.trials[row.trial], "min_ssim"),
        "results": [],
    }


def _describe_result(state: SweepState, row: Row, images: Mapping[tuple[int, str], str | None]) -> dict[str, Any]:
    wiretap, audits = state.spec.wiretaps[row.threat], state.trials[row.trial].list_audits(state.spec.audit)
    secrets = []
    for name, attacks in collect_attacks(audits, wiretap).items():
        evidence = summarize_evidence(audits, wiretap, name, "max_leakage")
        assert evidence
        by_bits = sorted((attack.scores["test"].bits.value, attack.attacker) for attack in attacks)
        secrets.append(
            {
                "name": name,
                "bits": row.secrets[name].leakage_bits,
                "upperBound": evidence.proven,
                "minLimit": evidence.min_audited_limit,
                "inconclusiveReason": evidence.inconclusive_reason,
                "attackers": ", ".join({a: f"{a} {bits:.2f}" for bits, a in by_bits}.values()),
            }
        )
    return {
        "threat": row.threat,
        "onFront": row.on_front,
        "conclusive": row.conclusive,
        "confirmed": row.confirmed,
        "cells": list(format_metric_cells(row).items()),
        "secrets": secrets,
        "images": images.get((row.trial, row.threat)),
    }


def _encode_images(state: SweepState, row: Row) -> str | None:
    """Return a data URL of the originals above Bob's and Eve's reconstructions."""
    if (grid := read_example_images(state, row.trial, row.threat)) is None:
        return None
    grid.thumbnail((MAX_GRID_WIDTH, MAX_GRID_WIDTH))
    grid.save(buffer := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
