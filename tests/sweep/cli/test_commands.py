import csv
import io
import re
import shlex
import subprocess
import sys

import pytest
from fake_sweep import add_trial, make_sweep_state, make_two_threat_sweep
from PIL import Image
from support import FORMULA_NAME, HTML_NAME, TINY_SPEC, write_spec

from funnel.sweep import api
from funnel.sweep.cli import main
from funnel.sweep.workflows import check


@pytest.fixture
def directory(tmp_path):
    make_two_threat_sweep(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--max-leakage 0.05", 1, "no point meets the limit. The nearest:\n  trial 3"),
        ("--trial 4", 1, "--audit-trial 4"),
        ("--trial 0 --max-leakage 1", 1, "no point meets"),
        ("--trial 9", 2, "no trial 9"),
        ("--threat naer", 2, "Did you mean 'near'"),
        ("--max-leakage lable=1", 2, "Did you mean 'label'"),
        ("--max-accuracy 30", 2, "from 0 to 1"),
        ("--max-leakage nan", 2, "not nan"),
    ],
)
def test_pick_reports_errors_with_their_exit_status(directory, capsys, options, status, message):
    assert main(["pick", str(directory), *options.split()]) == status
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "options", "parameter", "flag"),
    [
        ({"max_accuracy": 30}, "--max-accuracy 30", "max_accuracy", "--max-accuracy"),
        ({"max_leakage": -1}, "--max-leakage -1", "max_leakage", "--max-leakage"),
        ({"min_ssim": 80}, "--min-ssim 80", "min_ssim", "--min-ssim"),
        ({"onnx": True}, "--onnx", "export", "--export"),
        ({"trial": 4}, "--trial 4", "audit_trials", "--audit-trial"),
    ],
)
def test_api_error_names_the_parameter_and_cli_error_names_the_flag(
    directory, capsys, arguments, options, parameter, flag
):
    with pytest.raises(api.FunnelError, match=f"`{parameter}`") as raised:
        api.pick(directory, **arguments)
    assert "--" not in str(raised.value)
    assert main(["pick", str(directory), *options.split()]) != 0
    first_line = capsys.readouterr().err.splitlines()[0]
    assert flag in first_line
    assert "`" not in first_line


def test_inconclusive_leakage_is_labelled_and_meets_no_limit(tmp_path, capsys):
    add_trial(make_sweep_state(tmp_path), 0.9, 0.0, conclusive=False)
    for options in (["--max-leakage", "1", "--no-confirm"], []):
        assert main(["pick", str(tmp_path), *options]) == 1
        assert "is inconclusive" in capsys.readouterr().err
    assert main(["front", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    (row,) = [line for line in output.splitlines() if "undefended" in line]
    assert "inconclusive" in row
    assert "0.00 [" not in output


def test_partly_audited_trial_is_marked_and_is_off_the_front(directory, capsys):
    main(["front", str(directory), "--all"])
    (row,) = [line for line in capsys.readouterr().out.splitlines() if "≥ 0.45" in line]
    assert "4 off" in row


def test_names_are_escaped_in_csv_html_pdf_and_tables(tmp_path, capsys):
    markup_name = "[red]$x^$"
    threats = {HTML_NAME: {}, markup_name: {}}
    add_trial(make_sweep_state(tmp_path, secrets=(FORMULA_NAME,), threats=threats, objective=HTML_NAME), 0.9, 1.0)
    main(["front", str(tmp_path), "--format", "csv", "--plot", str(tmp_path / "front.html")])
    (row,) = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert (row["secret"], row["threat"], row["leakage_interval_bits.high"]) == (f"'{FORMULA_NAME}", HTML_NAME, "1.02")
    assert HTML_NAME not in (tmp_path / "front.html").read_text()
    api.plot([tmp_path, tmp_path], tmp_path / "overlay.html")
    assert "&lt;b&gt;x&lt;" in (tmp_path / "overlay.html").read_text()
    assert main(["front", str(tmp_path), str(tmp_path), "--threat", markup_name, "--plot", f"{tmp_path}/a.pdf"]) == 0
    assert markup_name in capsys.readouterr().out


def test_front_and_pick_import_no_slow_library(directory):
    code = f"""
import sys
from funnel.sweep import api
from funnel.sweep import cli
assert not {{"numpy", "pydantic"}} & set(sys.modules)
assert cli.main(["front", "{directory}"]) == cli.main(["pick", "{directory}"]) == 0
assert not {{"torch", "ray", "mlflow", "optuna", "matplotlib"}} & set(sys.modules)
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr


def test_check_prints_the_data_the_link_the_threats_and_the_cost(tmp_path, digits, capsys, monkeypatch):
    monkeypatch.setattr(check, "TIMING_SECONDS", 0)
    assert main(["check", str(write_spec(tmp_path, TINY_SPEC)), "--set", "trials=100"]) == 0
    output = capsys.readouterr().out
    lines = output.splitlines()
    assert lines[:5] == [
        f"data: 1,797 images of 3 x 16 x 16, fingerprint {digits.fingerprint}",
        "pixels: white is 255",
        "link: 256 symbols from 4 antennas, pilots, rayleigh, Bob at 20 dB",
        "threat expected: one Eve at 15 dB, rayleigh, knowing the gains",
        "search: 100 trials over w",
    ]
    assert "secret tint: H(S) = 2.00 bits" in lines
    table = [line.split() for line in lines]
    assert ["class", *digits.splits] in table
    for label, name in enumerate(digits.secrets[0].classes):
        assert [name, *(str((split.labels[:, 0] == label).sum()) for split in digits.splits.values())] in table
    with Image.open(lines[-2].removeprefix("contact sheet: ")) as contact_sheet:
        assert contact_sheet.format == "PNG"
    assert re.fullmatch(r"cost: about \S+ for one worker \(training \S+, classifiers \S+, audits \S+\)", lines[-1])
    durations = re.findall(r"(\d+):(\d\d):(\d\d)", lines[-1])
    total, *parts = (3600 * int(hours) + 60 * int(minutes) + int(seconds) for hours, minutes, seconds in durations)
    assert 0 < total == pytest.approx(sum(parts), abs=2)


def test_train_prints_the_quality_that_an_audit_of_its_bundle_measures(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_spec(tmp_path, TINY_SPEC | {"training": {"steps": 10, "pretrain_steps": 20, "eves": 1}})
    assert main(["train", "spec.yaml", "--set", "audit.steps=4"]) == 0
    output = capsys.readouterr()
    title, header, _, quality, _, footnote = (line.strip() for line in output.out.splitlines())
    assert (title, header.split()) == ("runs/spec-train/bundle", ["SSIM", "p5", "PSNR"])
    assert footnote == "Its leakage is unknown until it is audited."

    next_command = shlex.split(output.err.splitlines()[-1])
    assert next_command == ["funnel", "audit", title, "spec.yaml", "--set", "audit.steps=4"]
    assert main(next_command[1:]) == 0
    (audit_row,) = [line.split() for line in capsys.readouterr().out.splitlines() if "expected" in line]
    assert audit_row[1:4] == quality.split()


def test_data_function_that_only_the_sweep_names_does_not_run_without_trust(tmp_path):
    (tmp_path / "marker_loader.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w').close()")
    state = make_sweep_state(tmp_path / "sweep", data={"source": f"{tmp_path}/marker_loader.py:load"})
    add_trial(state, 0.9, 0.5)
    with pytest.raises(api.FunnelError, match="pass `trust`"):
        api.pick(tmp_path / "sweep", max_leakage=1)
    assert not (tmp_path / "marker").exists()


def test_latex_table_escapes_names_and_an_overlay_labels_how_problems_differ(tmp_path, capsys):
    for name, snr_db in {"a": 10, "b": 20}.items():
        add_trial(make_sweep_state(tmp_path / name, ("50%_x", r"\input{y}"), link={"bob_snr_db": snr_db}), 0.9, 1.0)
    main(["front", str(tmp_path / "a"), "--format", "latex"])
    lines = capsys.readouterr().out.splitlines()
    assert r"{50\%\_x bits} & {50\%\_x upper bound} & {\textbackslash{}input\{y\} bits}" in lines[2]
    assert lines[4].startswith("{fake} & {0 knee} & {0.900}")
    legend = api.plot([tmp_path / "a", tmp_path / "b"]).axes[0].get_legend()
    assert "fake (link.bob_snr_db 10.0): upper bound" in [text.get_text() for text in legend.get_texts()]
