import pytest
import torch

from funnel.models.attackers import ResNet18


@pytest.mark.parametrize("image_side", [11, 16, 32])
def test_resnet18_never_reduces_its_grid_to_one_cell(image_side):
    """On a grid of one cell, the bfloat16 gradient of a strided convolution is uninitialised memory."""
    network, grid_heights = ResNet18((3, image_side, image_side), 1, 64, 2), []
    network.layers.layer4.register_forward_hook(lambda module, inputs, output: grid_heights.append(output.shape[2]))
    network(torch.randn(2, 1, 64, 2), torch.ones(2))
    assert grid_heights == [2]
