"""The model registry, and what a store that is not the sweep's own receives."""

import json
import shutil
import sqlite3
import stat
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import mlflow
import numpy as np
import pytest
from fake_sweep import update_spec
from mlflow import MlflowClient
from support import ROOT, list_mlflow_runs

from funnel.sweep import api
from funnel.sweep.spec.model import TrackingSettings
from funnel.sweep.state import paths
from funnel.sweep.state.driver_status import DriverStatus
from funnel.sweep.state.logs import append_log
from funnel.sweep.state.records import Registration
from funnel.sweep.state.repository import SweepState
from funnel.sweep.tracking import databricks
from funnel.sweep.tracking.sync import NOTE_TAG, synchronize_sweep


@pytest.fixture
def directory(completed_sweep, tmp_path):
    return shutil.copytree(completed_sweep.directory, tmp_path / "my sweep")


def synchronize(directory):
    synchronize_sweep(SweepState.open(directory), DriverStatus())
    return MlflowClient(f"sqlite:///{directory}/mlflow.db", f"sqlite:///{directory}/mlflow.db")


def list_versions(client):
    """Return the name and the trial of each version, and the trial that each alias names."""
    aliases = {
        model.name: client.get_model_version(model.name, model.aliases["picked"]).tags["trial"]
        for model in client.search_registered_models()
    }
    return sorted((version.name, version.tags["trial"]) for version in client.search_model_versions()), aliases


def test_what_a_user_deletes_renames_or_notes_survives_updates_and_a_move(directory, tmp_path):
    for trial in (2, 0, 1):
        api.pick(directory, trial=trial, register="link", max_leakage=2)
    client = synchronize(directory)
    version = client.get_model_version("link", 3)
    assert "at most 2 bits" in version.tags["limits"]
    assert all(text in version.description for text in (version.run_id, f"SSIM {version.tags['ssim']}", "upper bound"))
    client.delete_model_version("link", 2)
    client.rename_registered_model("link", "renamed")
    client.rename_experiment(client.get_run(version.run_id).info.experiment_id, "my experiment")
    client.set_tag(version.run_id, NOTE_TAG, "my note")

    client = synchronize(moved := directory.rename(tmp_path / "moved"))
    assert list_versions(client) == ([("renamed", "1"), ("renamed", "2")], {"renamed": "1"})
    assert client.get_run(version.run_id).data.tags[NOTE_TAG] == "my note"
    assert len(list_mlflow_runs(moved)) == 5
    model = mlflow.pyfunc.load_model(client.get_model_version_download_uri("renamed", 3))
    codewords = model.predict({"images": np.zeros((2, 3, 16, 16))})
    assert model.predict({"received": codewords[:, 0]}).shape == (2, 3, 16, 16)
    assert not directory.exists()


def test_invalid_model_name_is_rejected_and_an_earlier_one_breaks_no_update(directory):
    with pytest.raises(api.InputError, match=r"'\.\.x'"):
        api.pick(directory, trial=0, register="..x")
    state = SweepState.open(directory)
    assert not state.registrations
    for index, name in enumerate(["..x", "valid"]):
        registration = Registration(name=name, trial=0)
        state.write_record(paths.get_registration_key(index, registration), registration)
    assert list_versions(synchronize(directory)) == ([("valid", "0")], {"valid": "0"})


def test_shared_store_follows_each_pick_and_gets_no_image_and_no_path(directory, tmp_path_factory, monkeypatch):
    other = shutil.copytree(directory, directory.with_name("other"))
    (other / "sweep.json").write_text((other / "sweep.json").read_text().replace('"id": "', '"id": "other'))
    append_log(SweepState.open(directory).storage, paths.get_result_key(1), f'File "{directory}/model.py", line 1')
    monkeypatch.chdir(store := tmp_path_factory.mktemp("store"))
    shutil.copy(directory / "mlflow.db", store)  # for its tables
    with sqlite3.connect(store / "mlflow.db") as connection:
        for table in ("experiments", "experiment_tags", "runs"):
            connection.execute(f"DELETE FROM {table}")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{store}/mlflow.db")
    client = MlflowClient(uri, uri)
    for sweep_directory, trial in [(directory, 0), (other, 1), (directory, 0)]:
        api.pick(sweep_directory, trial=trial, register="link")
        assert list_versions(client)[1] == {"link": str(trial)}
    assert len(list_versions(client)[0]) == 2

    def list_files_with(text):
        files = (path for path in store.glob("mlruns/**/*") if path.is_file())
        return [path.name for path in files if text.encode() in path.read_bytes()]

    assert list_files_with('File "model.py"') == ["log.txt"]
    assert not list(store.rglob("pictures*"))
    for text in ("data:image", str(directory.parent), "my sweep", str(ROOT), "/tmp/"):
        assert list_files_with(text) == []
    update_spec(state := SweepState.open(directory), tracking=TrackingSettings(upload_images=True))
    synchronize_sweep(state, DriverStatus())
    assert list_files_with("data:image") == ["explorer.html"]
    assert list_files_with(str(directory.parent)) == []


def test_images_are_readable_only_by_their_owner(completed_sweep, digits):
    directory = completed_sweep.directory
    private_paths = [digits.directory.parent, directory / "mlartifacts", *directory.glob("trials/*/*.png")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in private_paths} == {0o600, 0o700}


def test_databricks_experiment_is_in_the_home_directory_of_the_user(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/api/2.0/preview/scim/v2/Me" else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"userName": "user@example.com"}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("DATABRICKS_HOST", url := f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("DATABRICKS_TOKEN", "token")
        assert databricks.get_home_directory("databricks") == "/Users/user@example.com"
        assert databricks.get_workspace_url("databricks") == url
        server.shutdown()
