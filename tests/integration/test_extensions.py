"""Users' classes and weights, through the API."""

import json

import extension_fixtures as custom
import onnxruntime
import pytest
import torch
from support import TINY_SPEC

from funnel.audit.quality import QualityEvaluator
from funnel.channels.settings import ChannelSettings
from funnel.models.device import CPU
from funnel.sweep import api
from funnel.sweep.spec.loader import load_spec
from funnel.sweep.state.repository import SweepState
from funnel.training.task import run_task
from funnel.training.trainer import Trainer

CUSTOM_SPEC = TINY_SPEC | {
    "link": {"scheme": custom.ReversedScheme, "channel": custom.ConstantChannel, "bob_knows_channel": True},
    "model": {
        "encoder": custom.AdaptiveEncoder,
        "decoder": custom.AdaptiveDecoder,
        "adversary": custom.LinearAdversary,
    },
    "training": TINY_SPEC["training"]
    | {"bob_snr_range_db": [0, 20], "eve_snr_range_db": [0, 15], "learning_rate": 2e-3},
    "sampler": "grid",
    "search": {"loss": ["alc", custom.MeanLoss]},
    "trials": 9,
}


def test_sweep_with_every_extension_exports_and_audits_with_the_extra_inputs(tmp_path):
    api.sweep(CUSTOM_SPEC, directory := tmp_path / "sweep", time_limit="1h")
    rows = {row.trial: row for row in api.front(directory, all_trials=True)}
    assert [rows[n].params.get("loss") for n in sorted(rows)] == [None, "alc", "extension_fixtures.py:MeanLoss"]
    assert [rows[n].cotrained_bits is None for n in sorted(rows)] == [True, False, True]
    assert api.status(directory).state == "finished"

    with pytest.raises(api.InputError, match="trust"):
        api.load_link(directory, 0)
    api.pick(directory, trial=0, export=(bundle := tmp_path / "bundle"), onnx=True, trust=True)
    assert not any(custom.__file__.encode() in path.read_bytes() for path in bundle.iterdir())
    inputs = onnxruntime.InferenceSession(bundle / "decoder.onnx").get_inputs()
    assert [value.name for value in inputs] == ["received", "bob_gains", "snr_db"]
    assert json.loads((bundle / "link.json").read_bytes())["encoder_inputs"] == ["images", "snr_db"]
    for trust in (False, True):
        (metrics,) = api.audit(bundle, CUSTOM_SPEC, trust=trust)
        assert (metrics.ssim, metrics.leakage_bits) == pytest.approx((rows[0].ssim, rows[0].leakage_bits), abs=0.02)


def test_auxiliary_loss_and_the_parameters_of_a_loss_are_trained(digits):
    overrides = ["training.steps=20", f"training.loss={{kind: '{custom.__file__}:MeanLoss', args: {{target: -1}}}}"]
    game = run_task(Trainer(load_spec(CUSTOM_SPEC, overrides).build_trial_config(), digits, CPU)).game
    assert game.privacy_losses[0].level < 0 < game.link.encoder.network.offset


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"training": {"loss": custom.BrokenLoss}}, "BrokenLoss fails: AttributeError"),
        ({"search": {"loss": ["alc", custom.BrokenLoss]}}, "BrokenLoss fails"),
        ({"link": {"channel": {"kind": custom.ConstantChannel, "args": {"gain": 2}}}}, "mean power of 4"),
        ({"link": {"scheme": custom.LoudScheme}}, "power limit"),
        ({"link": {"scheme": custom.MeanLoss}}, "not a subclass of funnel.channels.schemes.Scheme"),
    ],
)
def test_invalid_class_is_rejected_before_training(tmp_path, section, message):
    with pytest.raises(api.InputError, match=message):
        api.sweep(TINY_SPEC | section, tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


@pytest.mark.parametrize("scheme", ["pilots", "artificial_noise"])
def test_bob_who_knows_his_channel_recovers_the_payload_without_pilots(digits, scheme):
    config = load_spec({"link": {"scheme": scheme, "bob_knows_channel": True, "bob_snr_db": 90}}).build_trial_config()
    link = Trainer(config, digits, CPU).get_result().link
    assert link.encoder.scheme.payload_length == link.symbol_count
    generator, streams = torch.Generator().manual_seed(0), torch.randn(5, 1, 256, 2).sign() / 2**0.5
    gains = QualityEvaluator(link, ChannelSettings(), 90, CPU).fading.sample_gains(5, 1, generator)
    codewords = link.encoder.scheme.transmit(streams, gains[:, 0], torch.randn(5, 4, 256, 2))
    received = torch.view_as_real(torch.view_as_complex(gains) @ torch.view_as_complex(codewords.contiguous()))[:, 0]
    torch.testing.assert_close(
        link.decoder.scheme.equalize_with_gains(received, gains[:, 0]), streams[:, 0], atol=1e-3, rtol=0
    )


def test_pretrained_weights_are_audited_as_they_are(completed_sweep, tmp_path):
    tensors = api.load_link(completed_sweep.directory, 0).networks.state_dict()
    torch.save({key.replace(".network.", "."): tensor for key, tensor in tensors.items()}, tmp_path / "published.pt")
    spec = TINY_SPEC | {"model": {"width": 16, "weights": str(tmp_path / "published.pt")}, "training": {"steps": 0}}
    api.sweep(spec, tmp_path / "sweep")
    (trial_state,) = SweepState.open(tmp_path / "sweep").trials.values()
    assert (
        trial_state.result.weights_digest == SweepState.open(completed_sweep.directory).trials[0].result.weights_digest
    )
    assert trial_state.audits
    with pytest.raises(api.InputError, match=r"(?s)published\.pt.*size mismatch"):
        api.check(spec, overrides=["model.width=64"])


def test_study_figure_and_quality_curves_describe_a_sweep(completed_sweep, tmp_path):
    study = api.load_study(completed_sweep.directory)
    assert {trial.number for trial in study.best_trials} >= {
        r.trial for r in api.front(completed_sweep.directory) if r.on_front
    }
    assert api.plot(completed_sweep.directory).axes[0].get_ylabel() == "Bob's SSIM"
    row = api.pick(completed_sweep.directory, trial=0, export=tmp_path / "0")
    bundles = [tmp_path / "0"] * 2
    points = api.evaluate(bundles, TINY_SPEC, channels=["rayleigh"], snrs_db=[20], audit=False, plot=tmp_path / "a.png")
    assert [point.ssim for point in points] == pytest.approx([row.ssim] * 2)
