import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from funnel.models.cpu_kernels import Conv, TransposedConv
from funnel.models.layers import PReLU


def run_forward_and_backward(forward, x, parameters):
    """Return the output followed by the gradients, and the number of FLOPs of the forward pass."""
    with FlopCounterMode(display=False) as counter:
        y = forward(x)
    return [y, *torch.autograd.grad(y.square().mean(), [x, *parameters])], counter.get_total_flops()


@pytest.mark.parametrize("size", [(4, 4), (8, 16), (7, 5)])
@pytest.mark.parametrize(
    ("layer_class", "kernel_size", "stride"),
    [(Conv, 3, 1), (Conv, 5, 1), (TransposedConv, 5, 1), (TransposedConv, 9, 2)],
)
def test_winograd_matches_torch_values_and_gradients_with_fewer_flops(layer_class, kernel_size, stride, size):
    torch.manual_seed(0)
    layer, x = layer_class(64, 96, kernel_size, stride), torch.randn(16, 64, *size, requires_grad=True)
    actual_tensors, winograd_flops = run_forward_and_backward(layer.forward, x, layer.parameters())
    expected_tensors, torch_flops = run_forward_and_backward(super(layer_class, layer).forward, x, layer.parameters())
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        assert (actual - expected).norm() < 2e-5 * expected.norm()
    assert winograd_flops < 0.85 * torch_flops


@pytest.mark.parametrize("group_count", [1, 2])
@pytest.mark.parametrize("shape", [(3, 4), (3, 4, 5, 5)])
def test_prelu_matches_torch_values_and_gradients(group_count, shape):
    torch.manual_seed(0)
    layer, x, gradient = PReLU(group_count), torch.randn(shape, requires_grad=True), torch.randn(shape)
    torch.testing.assert_close(layer(x), torch.nn.PReLU()(x))
    torch.nn.init.normal_(layer.slope)
    actual, expected = (
        [y, *torch.autograd.grad(y, [x, layer.slope], gradient)]
        for y in (layer(x), torch.prelu(x, layer.slope.repeat_interleave(4 // group_count)))
    )
    torch.testing.assert_close(actual, expected)
