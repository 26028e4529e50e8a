"""Baselines and metrics, added to a copy of a finished sweep."""

import json
import shutil

import pytest
from support import HTML_NAME, SWEEP_SPEC, list_mlflow_runs
from torchmetrics import MeanAbsoluteError

from funnel.sweep import api
from funnel.sweep.state.repository import SweepState

METRIC = MeanAbsoluteError.__name__


def test_finished_sweep_gets_a_foreign_baseline_and_another_quality_metric(completed_sweep, tmp_path):
    directory, bundle = shutil.copytree(completed_sweep.directory, tmp_path / "sweep"), tmp_path / "published"
    undefended = api.pick(directory, trial=0, export=bundle)
    manifest = json.loads((bundle / "link.json").read_bytes())
    (bundle / "link.json").write_text(
        json.dumps({key: manifest[key] for key in ("image_shape", "antennas", "symbols")})
    )
    (bundle / "weights.safetensors").unlink()
    overrides = {"baselines": {HTML_NAME: bundle}, "metrics": [MeanAbsoluteError], "quality_metric": METRIC}
    with pytest.raises(api.InputError, match=f"baselines.{HTML_NAME}: .*pass `trust`"):
        api.sweep(SWEEP_SPEC, directory, overrides=overrides)

    rows = api.sweep(SWEEP_SPEC, directory, overrides=overrides, trust=True)
    (baseline,) = (row for row in rows if row.baseline)
    assert (baseline.baseline, baseline.audit, baseline.on_front) == (HTML_NAME, "full", False)
    assert (baseline.ssim, baseline.leakage_bits) == pytest.approx((undefended.ssim, undefended.leakage_bits), abs=0.02)
    errors = [row.metrics[METRIC] for row in rows]
    assert errors == sorted(errors)
    assert (
        api.pick(directory, max_leakage=2).trial
        == min((r for r in rows if r.on_front), key=lambda r: r.metrics[METRIC]).trial
    )
    with pytest.raises(api.InputError, match="baselines"):
        api.pick(directory, trial=baseline.trial)
    (axes,) = api.plot(directory).axes
    assert (axes.get_ylabel(), axes.yaxis_inverted()) == (f"Bob's {METRIC}", True)
    assert HTML_NAME in [text.get_text() for text in axes.texts]
    assert (
        0
        < api.status(directory).hypervolume[HTML_NAME]
        < SweepState.open(directory).metadata.data.quality_scale.mean_image_value
    )
    assert sum(METRIC in run.data.metrics for run in list_mlflow_runs(directory)) == SWEEP_SPEC["trials"] + 1

    assert not any(row.baseline for row in api.sweep(SWEEP_SPEC, directory, overrides={"quality_metric": "psnr"}))
    assert api.status(directory).state == "finished"
