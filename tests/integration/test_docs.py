"""Runs the snippets of the documentation in order, in one directory, with a tiny budget."""

import csv
import io
import json
import os
import re
import runpy
import shlex
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import yaml
from PIL import Image
from support import ROOT

from funnel.sweep.cli import main
from funnel.sweep.cli.parser import build_parser
from funnel.sweep.spec import loader
from funnel.sweep.spec.loader import load_spec
from funnel.sweep.spec.model import Spec
from funnel.sweep.spec.yaml_parser import parse_yaml
from funnel.sweep.tracking.background_sync import BackgroundSync

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
TINY_OVERRIDES = ["data.source=digits", "training.steps=10", "training.pretrain_steps=100", "trials=2"]
TINY_OVERRIDES += ["audit.steps=8", "audit.classifier_steps=8", "audit.attackers=[dense]", "audit.max_steps=1"]
TUTORIAL_OVERRIDES = [
    "training.steps=2",
    "training.pretrain_steps=2",
    "audit.steps=2",
    "model.width=4",
    "data.limit=80",
]


@pytest.fixture(autouse=True)
def skip_tracking(monkeypatch):
    """Other tests cover a sweep's updates of MLflow. `pick --register` builds the store itself."""
    monkeypatch.setattr(BackgroundSync, "_synchronize", lambda self: None)


def list_snippets(page):
    """Return the language, the annotation and the text of each code block."""
    return re.findall(r"^```(\w+) ?(\S*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def list_commands(text):
    """Return the arguments of each `funnel` command in `text`."""
    return [shlex.split(command, comments=True) for command in re.findall(r"(?<![\w-])funnel (.*)", text)]


def load_tiny_spec(source, *overrides):
    custom_attackers = load_spec(source, *overrides).audit.custom_classes
    attacker_overrides = [f"audit.attackers=[dense, '{name}']" for name in custom_attackers]
    return load_spec(source, *overrides, TINY_OVERRIDES, attacker_overrides)


def relax_limits(text):
    """Return `text` with limits that any link meets. After so little training, none may meet the documented ones."""
    return re.sub(r"(max.accuracy )[\d.]+", r"\g<1>1", re.sub(r"(max.leakage\D+)[\d.]+", r"\g<1>9", text))


def run_command(arguments, capsys):
    """Run a command, and check its exit status, its standard output and the files that it names."""
    capsys.readouterr()
    status, output = main(arguments), capsys.readouterr()
    if status == 1 and "no point meets the limit" in output.err:
        status, output = main(shlex.split(relax_limits(shlex.join(arguments)))), capsys.readouterr()
    assert status == 0, (arguments, output.err)

    options = vars(build_parser().parse_args(arguments))
    if options["command"] == "status":
        assert json.loads(output.out)["state"] == "finished"
    elif options["command"] == "logs":
        assert "trial 1 (cpu)" in output.out or "trial 1 (cuda)" in output.out
    elif options.get("format") == "latex":
        assert output.out.startswith(r"\begin{tabular}")
    elif options.get("format") == "json":
        result = json.loads(output.out)
        assert 0 < (result[0] if isinstance(result, list) else result)["ssim"] <= 1, arguments
    elif options.get("format") == "csv":
        assert 0 < float(next(csv.DictReader(io.StringIO(output.out)))["ssim"]) <= 1, arguments
    else:
        pattern = r"(?s)H\(S\) = \d.*cost: about" if options["command"] == "check" else r"(?s)SSIM.* 0\.\d{3} "
        assert re.search(pattern, output.out), (arguments, output.out)
    for option, file_name in [
        ("plot", ""),
        ("export", "encoder.onnx" if options.get("onnx") else "encoder.pt2"),
        ("out", "bundle/encoder.pt2" if options["command"] == "train" else "sweep.json"),
    ]:
        if options.get(option):
            assert Path(options[option], file_name).stat().st_size > 0, arguments


@patch.dict(os.environ)  # mlflow.set_tracking_uri sets an environment variable
def test_every_snippet_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)  # a snippet sets it
    monkeypatch.setattr(loader, "load_spec", load_tiny_spec)
    monkeypatch.setattr("webbrowser.open", lambda url: pytest.fail("a snippet opened a browser"))
    (tmp_path / "photographs").mkdir()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(21, 40, 3), dtype=np.uint8)).save("photographs/a.jpg")
    command_count = 0
    for page in (page for page in PAGES if page != TUTORIAL):
        for language, annotation, text in list_snippets(page):
            if annotation.startswith("title="):
                (tmp_path / annotation.removeprefix("title=")).write_text(text)
            elif language == "yaml":
                assert yaml.safe_load(text) if annotation == "cloud" else load_spec(parse_yaml(text, page.name))
            elif language == "python":
                exec(relax_limits(text), {})  # noqa: S102
            elif language == "sh" and annotation != "cloud":
                for arguments in list_commands(text):
                    if arguments[0] != "ui":  # it runs until it is interrupted; see test_ui.py
                        run_command(arguments, capsys)
                        command_count += 1
    assert command_count > 15


def test_tutorial_compares_two_methods_over_three_seeds(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        loader, "load_spec", lambda *arguments: load_spec(*arguments, TINY_OVERRIDES, TUTORIAL_OVERRIDES)
    )
    (_, _, script), (_, _, commands) = list_snippets(TUTORIAL)
    assert len(script.splitlines()) < 80
    Path("compare.py").write_text(script)
    runpy.run_path("compare.py", run_name="__main__")
    assert Image.open("comparison.png").width > 500

    capsys.readouterr()
    assert main(*list_commands(commands)) == 0
    header, *lines = (line.split(" & ") for line in capsys.readouterr().out.splitlines() if " & " in line)
    rows = [dict(zip(header, cells, strict=True)) for cells in lines]
    assert [(row["{sweep}"], row["{seeds}"]) for row in rows] == [("{ours}", "{3}")] * 2 + [("{papers}", "{3}")] * 2
    assert all(r"$\pm$" in row["{mean SSIM}"] for row in rows)


def test_commands_that_are_not_run_have_valid_arguments():
    commands = [
        arguments
        for page in PAGES
        for language, annotation, text in list_snippets(page)
        if language in ("sh", "yaml")
        for arguments in list_commands(text)
        if annotation == "cloud" or arguments[0] == "ui"
    ]
    assert {build_parser().parse_args(arguments).command for arguments in commands} >= {"sweep", "ui"}


def test_documented_defaults_equal_the_spec_defaults():
    _, _, text = list_snippets(ROOT / "docs/spec.md")[0]
    documented, default = load_spec(parse_yaml(text, "spec.md")), Spec()
    assert (documented.wiretaps, documented.objective_threat) == (default.wiretaps, default.objective_threat)
    assert vars(documented) | {"threats": default.threats, "objective": None} == vars(default)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
