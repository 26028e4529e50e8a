import pytest
import torch

from funnel.channels.settings import LinkSettings, SchemeSettings
from funnel.models.device import CPU
from funnel.models.link import build_link
from funnel.models.settings import ModelSettings


@pytest.mark.parametrize(("architecture", "scheme"), [("residual", "pilots"), ("deepjscc", "plain")])
@pytest.mark.parametrize(
    ("image_shape", "bandwidth_ratio", "symbol_count"), [((3, 32, 32), 1 / 3, 1024), ((1, 13, 22), 0.137, 39)]
)
def test_link_supports_any_image_shape_and_bandwidth(architecture, scheme, image_shape, bandwidth_ratio, symbol_count):
    settings = LinkSettings(scheme=SchemeSettings(kind=scheme), antennas=3, bandwidth_ratio=bandwidth_ratio)
    link = build_link(settings, ModelSettings(architecture=architecture), image_shape, CPU)
    images = torch.rand(5, *image_shape)
    codewords = link.encoder(images)
    assert codewords.shape == (5, 3, symbol_count, 2)
    torch.testing.assert_close(link.encoder(images[:1]), codewords[:1], atol=1e-4, rtol=0)
    assert link.decoder(codewords[:, 0]).shape == images.shape


def test_deepjscc_link_has_the_published_layer_sizes():
    settings = LinkSettings(scheme=SchemeSettings(kind="plain"))
    link = build_link(settings, ModelSettings(architecture="deepjscc"), (3, 32, 32), CPU)
    hidden_shapes = [(32, 32, 5, 5)] * 3
    shapes = [tuple(parameter.shape) for parameter in link.networks.parameters() if parameter.ndim == 4]
    assert shapes == [(32, 3, 9, 9), *hidden_shapes, (128, 32, 5, 5), (32, 32, 5, 5), *hidden_shapes, (32, 3, 9, 9)]
