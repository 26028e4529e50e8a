"""Complete sweeps, with real Ray, Optuna and MLflow."""

import json
import shlex
import shutil
from dataclasses import replace

import pytest
from mlflow import MlflowClient
from support import FORMULA_NAME, HTML_NAME, SWEEP_SPEC, TINY_SPEC, list_mlflow_runs, run_funnel, write_spec

from funnel.sweep import api
from funnel.sweep.reporting.formatting import format_resume_command
from funnel.sweep.state.repository import SweepState
from funnel.sweep.storage.local import LocalStorage


def get_weight_mtimes(directory):
    return {path: path.stat().st_mtime_ns for path in directory.glob("trials/*/weights.safetensors")}


def test_sweep_prints_audited_fronts_and_no_library_logs(completed_sweep):
    directory, _, process = completed_sweep
    assert process.stdout.startswith(f"sweep, against {HTML_NAME}: one Eve at 5 dB")
    assert "funnel pick" in process.stderr
    output = process.stderr + process.stdout
    assert not any(word in output for word in ("Ray", "INFO", "Warning", "mlflow", "/tmp/funnel"))

    single_eve_rows, colluding_rows = (
        json.loads(run_funnel("front", directory, "--all", "--threat", name, "--format", "json").stdout)
        for name in (HTML_NAME, FORMULA_NAME)
    )
    assert sorted(row["trial"] for row in single_eve_rows) == [0, 1, 2, 3]
    for row, colluding_row in zip(single_eve_rows, colluding_rows, strict=True):
        low, high = row["leakage_interval_bits"]
        assert low <= row["leakage_bits"] <= min(high, colluding_row["leakage_bits"])
        assert row["audit"] == "full" or not row["on_front"]
    undefended, defended = (next(row for row in single_eve_rows if row["trial"] == number) for number in (0, 1))
    assert (undefended["params"], defended["params"]["w"]) == ({"w": 0}, 1)
    assert undefended["ssim"] > 0.8
    assert undefended["leakage_bits"] > max(1, defended["leakage_bits"], defended["cotrained_bits"])
    assert not list(directory.rglob("checkpoint.bin"))


def test_mlflow_has_a_parent_run_and_a_complete_run_for_each_trial(completed_sweep):
    directory = completed_sweep.directory
    runs = {run.info.run_name: run for run in list_mlflow_runs(directory)}
    client = MlflowClient(f"sqlite:///{directory}/mlflow.db")
    assert sorted(runs) == ["sweep", "trial 0", "trial 1", "trial 2", "trial 3"]
    run, row = runs["trial 1"], next(row for row in api.front(directory, all_trials=True) if row.trial == 1)
    assert run.data.tags["mlflow.parentRunId"] == runs["sweep"].info.run_id
    assert (run.data.params["w"], run.data.metrics["leakage_bits"], run.data.tags["audit"]) == (
        "1.0",
        row.leakage_bits,
        row.audit,
    )
    assert [point.step for point in client.get_metric_history(run.info.run_id, "training/mse")] == [25, 50, 75, 100]
    files = {name: {file.path for file in client.list_artifacts(runs[name].info.run_id)} for name in runs}
    assert {"weights.safetensors", "attackers.json", "repeat.json", "confusion-1-0.png"} <= files["trial 1"]
    assert {"explorer.html", "front-1.pdf", "pictures-0.png", "parameters.png", "hypervolume.png"} <= files["sweep"]


def test_moved_sweep_accepts_more_trials_and_a_new_threat_without_retraining(completed_sweep, tmp_path):
    directory = shutil.copytree(completed_sweep.directory, tmp_path / "moved here")
    api.pick(directory, trial=0, register="example")
    (directory / "mlflow.db").unlink()
    original_mtimes = get_weight_mtimes(directory)
    threats = SWEEP_SPEC["threats"] | {"blind": {"knows_channel": False, "channel": "awgn"}}
    spec = write_spec(tmp_path, SWEEP_SPEC | {"threats": threats})
    run_funnel(
        "sweep",
        spec,
        "--out",
        directory,
        "--trials",
        5,
        "--set",
        "search.w.high=5",
        "--audit-trial",
        3,
        "--set",
        "audit.max_steps=1",
    )

    assert original_mtimes.items() < get_weight_mtimes(directory).items()
    assert len(api.front(directory, threat="blind", all_trials=True)) == 5
    assert api.pick(directory, trial=3).audit == "full"
    runs = list_mlflow_runs(directory)
    assert len(runs) == 6
    assert all(run.info.artifact_uri.startswith(directory.as_uri()) for run in runs)
    assert MlflowClient(f"sqlite:///{directory}/mlflow.db").get_model_version_by_alias("example", "picked").version == 1


def test_suggested_resume_command_runs_and_changes_no_weights(completed_sweep, tmp_path):
    directory = shutil.copytree(completed_sweep.directory, tmp_path / "a copy")
    original_mtimes = get_weight_mtimes(directory)
    command = shlex.split(format_resume_command(SweepState.open(directory), 0))
    run_funnel(*command[1:], "--set", "audit.max_steps=1")  # a confirmation would take minutes
    assert get_weight_mtimes(directory) == original_mtimes
    spec = SweepState.open(completed_sweep.directory).spec
    assert SweepState.open(directory).spec == replace(spec, audit=replace(spec.audit, max_steps=1))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("link.antennas=2", "link.antennas: was 4, is now 2"),
        ("link.channel=awgn", "link.channel: was rayleigh, is now awgn"),
        ("link.bob_snr_db=10", "link.bob_snr_db: was 20"),
        ("link.bandwidth_ratio=1/6", "was 256, is now 128"),
        ("data.secret=digit", "fingerprint"),
    ],
)
def test_incompatible_spec_is_rejected_and_metadata_is_unchanged(completed_sweep, override, message):
    directory, spec, _ = completed_sweep
    metadata = (directory / "sweep.json").read_bytes()
    with pytest.raises(api.InputError, match=message):
        api.sweep(spec, directory, overrides=[override])
    assert (directory / "sweep.json").read_bytes() == metadata


def test_locked_or_unrelated_output_directory_is_rejected(completed_sweep, tmp_path):
    directory, spec, _ = completed_sweep
    with LocalStorage(directory).lock(), pytest.raises(api.InputError, match="another funnel command"):
        api.sweep(spec, directory)
    (tmp_path / "notes.txt").write_text("an unrelated file")
    for api_function in (api.sweep, api.train):
        with pytest.raises(api.InputError, match="`out`"):
            api_function(spec, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_invalid_spec_is_rejected_before_any_file_is_written(tmp_path):
    process = run_funnel("sweep", "quick", "--set", "training.alhpa=1", cwd=tmp_path, status=2)
    assert process.stderr == "funnel: training.alhpa: there is no field 'alhpa'. Did you mean 'alpha'?\n"
    assert not list(tmp_path.iterdir())


def test_sweep_halts_if_all_trials_diverge_and_resumes_with_a_corrected_spec(tmp_path):
    spec = write_spec(tmp_path, TINY_SPEC | {"search": {"learning_rate": [1e30]}, "trials": 30})
    process = run_funnel("sweep", spec, cwd=tmp_path, status=1)
    assert "all trials are failing. The last: diverged" in process.stderr
    state = SweepState.open(tmp_path / "runs/spec")
    assert len(state.trials) < 15
    assert "FAILED" in {run.info.status for run in list_mlflow_runs(tmp_path / "runs/spec")}

    trial_count = len(state.trials) + 1
    run_funnel("sweep", spec, "--set", "search={w: [0.1]}", "--trials", trial_count, cwd=tmp_path)
    assert {row.trial for row in api.front(tmp_path / "runs/spec", all_trials=True)} == {0, trial_count - 1}
