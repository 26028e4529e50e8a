import pytest
import torch

from funnel.channels.settings import LinkSettings, SchemeSettings
from funnel.models.device import CPU
from funnel.models.export import load_program, save_programs
from funnel.models.link import build_link
from funnel.models.settings import ModelSettings


@pytest.mark.parametrize(("scheme", "architecture"), [("plain", "deepjscc"), ("space_time", "residual")])
def test_exported_programs_match_the_link(tmp_path, scheme, architecture):
    settings = LinkSettings(scheme=SchemeSettings(kind=scheme))
    link = build_link(settings, ModelSettings(architecture=architecture), (3, 16, 16), CPU)
    link.networks.eval().requires_grad_(False)
    save_programs(link, tmp_path, onnx=True)  # this compares the ONNX files with `link`
    encoder, decoder = (load_program(tmp_path / f"{name}.pt2", CPU) for name in ("encoder", "decoder"))
    images = torch.rand(5, 3, 16, 16)
    actual, expected = decoder(encoder(images)[:, 0]), link.decoder(link.encoder(images)[:, 0])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
