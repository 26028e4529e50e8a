"""Sweep directories and bundles of format 1 must remain fully readable in every release."""

import io
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
from mlflow import MlflowClient

from funnel.sweep import api

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/format_1"
STORED_ROWS = json.loads((FIXTURE_DIRECTORY / "front.json").read_bytes())


@pytest.fixture
def fixture_copy(tmp_path):
    return shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "stored")


def assert_contains(actual, expected):
    """Assert that `actual` has each key of `expected` with an equal value, at any depth. It may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


def read_json(path):
    return json.loads(path.read_bytes())


def test_front_reports_the_stored_metrics(fixture_copy):
    assert_contains([asdict(row) for row in api.front(fixture_copy / "sweep", all_trials=True)], STORED_ROWS)


def test_pick_exports_the_stored_bundle(fixture_copy):
    api.pick(fixture_copy / "sweep", trial=0, export=fixture_copy / "exported")
    old, new = fixture_copy / "bundle", fixture_copy / "exported"
    assert (new / "weights.safetensors").read_bytes() == (old / "weights.safetensors").read_bytes()
    assert_contains(read_json(new / "link.json"), read_json(old / "link.json") | {"versions": {}})
    images = torch.rand(3, 3, 12, 12)
    codewords = [torch.export.load(bundle / "encoder.pt2").module()(images) for bundle in (old, new)]
    torch.testing.assert_close(*codewords)


@pytest.mark.parametrize("trust", [False, True], ids=["weights", "programs"])
def test_audit_of_the_stored_bundle_reproduces_its_metrics(fixture_copy, trust):
    row, _ = api.audit(fixture_copy / "bundle", fixture_copy / "spec.yaml", trust=trust)
    assert row.ssim == pytest.approx(STORED_ROWS[0]["ssim"], abs=1e-4)
    assert row.leakage_bits == pytest.approx(STORED_ROWS[0]["leakage_bits"], abs=0.1)


def test_sweep_resumes_from_the_stored_checkpoint(short_confirmation, fixture_copy):
    directory = fixture_copy / "sweep"
    checkpoint = torch.load(io.BytesIO((directory / "trials/0002/checkpoint.bin").read_bytes()[32:]))
    finished_files = {path: path.read_bytes() for path in directory.glob("*/*/*") if path.name != "checkpoint.bin"}
    api.sweep(fixture_copy / "spec.yaml", directory, audit_trials=[1, 2], overrides=["audit.max_steps=32"])

    assert all(path.read_bytes() == content for path, content in finished_files.items())
    curves = read_json(directory / "trials/0002/curves.json")
    assert curves[: len(checkpoint["curves"])] == checkpoint["curves"]
    assert curves[-1]["step"] == 1500
    rows = {row.trial: row for row in api.front(directory, threat="colluding", all_trials=True)}
    assert [rows[number].audit for number in range(3)] == ["full"] * 3
    assert rows[2].ssim == pytest.approx(0.959, abs=0.02)
    assert len(list(directory.glob("trials/0001/audit-confirmation1-*.json"))) == 2
    client = MlflowClient(f"sqlite:///{directory}/mlflow.db")
    assert client.get_run(client.get_model_version_by_alias("example", "picked").run_id).info.run_name == "trial 0"


def test_train_resumes_after_the_stored_pretraining(fixture_copy):
    weights = fixture_copy / "train/pretraining/weights.safetensors"
    modified_at = weights.stat().st_mtime_ns
    assert api.train(fixture_copy / "spec.yaml", fixture_copy / "train").ssim > 0.8
    assert weights.stat().st_mtime_ns == modified_at


def test_training_with_the_same_seed_reproduces_the_stored_ssim(fixture_copy):
    """The tolerance covers CPUs that train in bfloat16, or sum in another order."""
    overrides = ["training.pretrain_steps=0", "training.steps=400", "training.w=0"]
    quality = api.train(fixture_copy / "spec.yaml", fixture_copy / "retrained", overrides=overrides)
    assert quality.ssim == pytest.approx(STORED_ROWS[0]["ssim"], abs=0.005)


def test_audit_rejects_a_stored_bundle_whose_programs_have_other_weights(fixture_copy):
    shutil.copy(fixture_copy / "sweep/trials/0001/weights.safetensors", fixture_copy / "bundle")
    with pytest.raises(api.InputError, match=r"encoder\.pt2 has changed"):
        api.audit(fixture_copy / "bundle", fixture_copy / "spec.yaml")
