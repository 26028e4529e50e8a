"""Exports bundles from real sweeps, and then runs, audits and evaluates them."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from support import FORMULA_NAME, FUNNEL, HTML_NAME, ROOT, TINY_SPEC, run_funnel, write_spec

from funnel.audit.quality import QualityEvaluator
from funnel.channels.settings import ChannelSettings
from funnel.models.link import Link
from funnel.sweep import api
from funnel.sweep.analysis.rows import Row
from funnel.sweep.cli import main

MEASURE_SSIM_SCRIPT = """
import json, numpy as np, torch
from skimage.metrics import structural_similarity
torch.manual_seed(0)
encoder, decoder = (torch.export.load(f"{name}.pt2").module() for name in ("encoder", "decoder"))
images = torch.tensor(np.load(sys.argv[1])).repeat(8, 1, 1, 1) / 255
codeword = torch.view_as_complex(encoder(images).contiguous())
received = (torch.randn(len(images), 4, 1, dtype=torch.cfloat) * codeword).sum(1)
reconstructions = decoder(torch.view_as_real(received + 0.1 * torch.randn_like(received))).detach()
assert decoder(torch.view_as_real(received[:1])).shape == images[:1].shape
options = dict(gaussian_weights=True, use_sample_covariance=False, data_range=1, channel_axis=0)
print(np.mean([structural_similarity(a, b, **options) for a, b in zip(images.numpy(), reconstructions.numpy())]))
"""

LOAD_REGISTERED_MODEL_SCRIPT = """
import mlflow, numpy as np
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model("models:/link@picked")
inputs = {"images": np.full((2, 3, 16, 16), 0.5, np.float32), "bob_gains": np.ones((2, 4, 2), np.float32)}
import torch
codewords = [(torch.manual_seed(0), np.random.seed(0), model.predict(inputs))[2] for _ in range(2)]
assert abs(codewords[0] - codewords[1]).mean() > 0.1
assert np.allclose(codewords[0].sum(1), codewords[1].sum(1), atol=1e-4)  # the artificial noise cancels at Bob
print(model.unwrap_python_model().decode(codewords[0].sum(1)).shape)
"""


class ExportedBundle(NamedTuple):
    directory: Path
    row: Row


@pytest.fixture(scope="module")
def exported_bundle(completed_sweep, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export") / "bundle"
    return ExportedBundle(directory, api.pick(completed_sweep.directory, trial=0, export=directory, onnx=True))


@pytest.fixture
def third_party_bundle(exported_bundle, tmp_path):
    """A bundle with only the files and keys that the format requires."""
    for name in ("encoder.pt2", "decoder.pt2"):
        shutil.copy(exported_bundle.directory / name, tmp_path)
    (tmp_path / "link.json").write_text(json.dumps({"image_shape": [3, 16, 16], "antennas": 4, "symbols": 256}))
    return tmp_path


def test_bundle_runs_without_funnel_and_reproduces_the_reported_ssim(exported_bundle, digits, run_without_funnel):
    directory, row = exported_bundle
    measured_ssim = float(run_without_funnel(MEASURE_SSIM_SCRIPT, digits.directory / "test_images.npy", cwd=directory))
    assert measured_ssim == pytest.approx(row.ssim, abs=0.01)


def test_bundle_contains_no_images_and_no_local_paths(exported_bundle, completed_sweep):
    directory = exported_bundle.directory
    weights_size = (directory / "weights.safetensors").stat().st_size
    for path in directory.iterdir():
        content = path.read_bytes()
        assert bytes(ROOT) not in content, path
        assert bytes(completed_sweep.directory.parent) not in content, path
    stored_size = 0
    for name in ("encoder.pt2", "decoder.pt2"):
        entries = zipfile.ZipFile(directory / name).infolist()
        assert {entry.file_size for entry in entries if "sample_inputs" in entry.filename} == {0}
        stored_size += sum(
            entry.file_size for entry in entries if "/data/" in entry.filename and not entry.filename.endswith("json")
        )
    assert 0 < stored_size <= weights_size


def test_manifest_and_model_card_include_the_audit_of_every_threat(exported_bundle):
    directory, row = exported_bundle
    audit = json.loads((directory / "link.json").read_text())["audit"]
    assert [entry["threat"] for entry in audit] == [HTML_NAME, FORMULA_NAME]
    assert audit[0]["leakage_bits"] == row.leakage_bits
    card = (directory / "README.md").read_text()
    assert "lower bound" in card
    assert r"\<b\>x\</b\>" in card


def test_onnx_programs_match_the_pytorch_programs(exported_bundle):
    for name, inputs in [
        ("encoder", {"images": torch.rand(5, 3, 16, 16)}),
        ("decoder", {"received": torch.randn(1, 256, 2)}),
    ]:
        session = onnxruntime.InferenceSession(exported_bundle.directory / f"{name}.onnx")
        expected = torch.export.load(exported_bundle.directory / f"{name}.pt2").module()(*inputs.values())
        np.testing.assert_allclose(
            session.run(None, {k: x.numpy() for k, x in inputs.items()})[0], expected.detach(), atol=1e-4
        )


def test_export_rejects_a_directory_with_other_content(completed_sweep):
    with pytest.raises(api.InputError, match="is not empty and contains no bundle"):
        api.pick(completed_sweep.directory, trial=0, export=completed_sweep.directory)


def test_audit_of_the_bundle_reproduces_the_audit_in_the_sweep(exported_bundle, completed_sweep, capsys):
    assert main(["audit", str(exported_bundle.directory), str(completed_sweep.spec_path), "--format", "json"]) == 0
    single_eve, colluding = json.loads(capsys.readouterr().out)
    assert (single_eve["threat"], colluding["threat"]) == (HTML_NAME, FORMULA_NAME)
    assert single_eve["leakage_bits"] == pytest.approx(exported_bundle.row.leakage_bits, abs=0.03)
    assert single_eve["ssim"] == pytest.approx(exported_bundle.row.ssim)


def test_third_party_programs_require_trust(third_party_bundle, exported_bundle):
    with pytest.raises(api.InputError, match="`trust`"):
        api.audit(third_party_bundle, TINY_SPEC)
    overrides = ["audit.attackers=[convnet, decoder, reconstructor]", "audit.steps=16", "threats.expected.eve_snr_db=5"]
    (row,) = api.audit(third_party_bundle, TINY_SPEC, trust=True, overrides=overrides)
    assert row.ssim == pytest.approx(exported_bundle.row.ssim, abs=1e-4)
    assert row.leakage_bits > 1


def test_replaced_program_is_rejected_and_loaded_only_with_trust(exported_bundle, tmp_path):
    directory = shutil.copytree(exported_bundle.directory, tmp_path / "bundle")
    (directory / "encoder.pt2").write_text("not a program")
    with pytest.raises(api.InputError, match=r"encoder\.pt2 has changed"):
        api.audit(directory, TINY_SPEC)
    with pytest.raises(api.InputError, match=r"encoder\.pt2 is not a program"):
        api.audit(directory, TINY_SPEC, trust=True)


def test_evaluate_returns_a_point_for_each_snr_and_writes_a_plot(exported_bundle, tmp_path):
    points = api.evaluate(
        exported_bundle.directory, TINY_SPEC, channels=["nakagami"], snrs_db=[20, -5], plot=tmp_path / "a.png"
    )
    assert [(point.bob_snr_db, point.eve_snr_db) for point in points] == [(-5, -10), (20, 15)]
    assert points[0].ssim < points[1].ssim
    assert points[0].leakage_bits < points[1].leakage_bits
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_with_images_prints_their_quality_and_no_leakage(exported_bundle, digits, tmp_path, capsys):
    (images := tmp_path / "images").mkdir()
    command = ["evaluate", exported_bundle.directory, write_spec(tmp_path, TINY_SPEC), "--images", images]
    arguments = [*map(str, command), "--channel=awgn", "--snr=20", "--snr=-5", f"--plot={tmp_path}/a.png"]
    assert main(arguments) == 2
    assert f"--images: {images} is not a directory that contains images" in capsys.readouterr().err

    mosaic = np.concatenate(digits.test.images[:3], axis=2)  # three tiles like those that the link was trained on
    Image.fromarray(mosaic.transpose(1, 2, 0)).save(images / "mosaic.png")
    assert main(arguments) == 0
    _, header, _, low_snr, high_snr = map(str.split, capsys.readouterr().out.strip().splitlines())
    assert header == ["channel", "Bob", "dB", "SSIM", "p5", "PSNR"]
    assert (low_snr[:2], high_snr[:2]) == (["awgn", "-5"], ["awgn", "20"])
    assert float(low_snr[2]) < float(high_snr[2]) == pytest.approx(exported_bundle.row.ssim, abs=0.1)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_photograph_is_transmitted_as_tiles_under_one_fading_draw():
    def encode(images):
        return images.view(-1, 1, 72, 2) / 2

    link = Link(
        encoder=encode,
        decoder=lambda y: y.square().sum(2).sqrt().repeat_interleave(2, 1).view(-1, 1, 12, 12) / 4,
        image_shape=(1, 12, 12),
        antenna_count=1,
        symbol_count=72,
    )
    photograph = torch.linspace(0.2, 1, 31).view(1, 31, 1).expand(1, 31, 50)
    evaluator = QualityEvaluator(link, ChannelSettings(), 100, torch.device("cpu"))
    ratio = evaluator.reconstruct_photograph(photograph) / photograph
    assert ratio.shape == (1, 31, 50)
    assert ratio.std() < 1e-3 * ratio.mean()


def test_registered_model_loads_without_funnel_and_never_repeats_its_noise(tmp_path, run_without_funnel):
    spec = TINY_SPEC | {"link": {"scheme": "artificial_noise"}, "search": {}}
    run_funnel("sweep", write_spec(tmp_path, spec), "--out", tmp_path / "sweep")
    api.pick(tmp_path / "sweep", register="link", export=tmp_path / "bundle", onnx=True)
    decoded_shape = run_without_funnel(LOAD_REGISTERED_MODEL_SCRIPT, f"sqlite:///{tmp_path}/sweep/mlflow.db")
    assert decoded_shape.strip() == "(2, 3, 16, 16)"
    sessions = (onnxruntime.InferenceSession(tmp_path / f"bundle/{name}.onnx") for name in ("encoder", "decoder"))
    names = [[value.name for value in (*session.get_inputs(), *session.get_outputs())] for session in sessions]
    assert names == [["images", "bob_gains", "noise", "codewords"], ["received", "images"]]
    for trust in (False, True):
        (metrics,) = api.audit(tmp_path / "bundle", spec, trust=trust)
        assert metrics.leakage_bits == pytest.approx(api.front(tmp_path / "sweep")[0].leakage_bits, abs=0.02)
    low_snr, high_snr = api.evaluate(tmp_path / "bundle", spec, channels=["rayleigh"], snrs_db=[5, 25])
    assert low_snr.ssim < high_snr.ssim


def test_export_onto_a_full_disk_names_the_cause(completed_sweep, tmp_path):
    script = f'mount -t tmpfs -o size=16k none {tmp_path}; exec "$@"'
    unshare_command = ["unshare", "--mount", "--map-root-user", "sh", "-ec", script, "-"]
    if subprocess.run([*unshare_command, "true"], check=False).returncode:
        pytest.skip("this machine allows no mount namespace")
    command = [*unshare_command, FUNNEL, "pick", completed_sweep.directory, "--export", tmp_path / "bundle"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.stderr == f"funnel: cannot write the bundle to {tmp_path}/bundle: No space left on device\n"
