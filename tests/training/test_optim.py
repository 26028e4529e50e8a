import torch

from funnel.training.checkpoint import deserialize_state, serialize_state
from funnel.training.optim import Muon, load_optimizer_state


def test_muon_resumes_from_its_serialized_state_and_keeps_its_learning_rate_tensor():
    initial_weight, *gradients = torch.randn(4, 8, 4, 3, 3, generator=torch.Generator().manual_seed(0))

    def apply_gradient(optimizer, weight, gradient):
        weight.grad = gradient
        optimizer.step()

    expected = initial_weight.clone()
    original = Muon([expected], torch.tensor(0.1))
    for gradient in gradients[:2]:
        apply_gradient(original, expected, gradient)

    actual, without_state, learning_rate = expected.clone(), expected.clone(), torch.tensor(0.0)
    resumed = Muon([actual], learning_rate)
    load_optimizer_state(resumed, deserialize_state(serialize_state(original.state_dict())))
    learning_rate.fill_(0.1)  # as a schedule does
    apply_gradient(original, expected, gradients[2])
    apply_gradient(resumed, actual, gradients[2])
    apply_gradient(Muon([without_state], torch.tensor(0.1)), without_state, gradients[2])
    assert torch.equal(actual, expected)
    assert not torch.equal(without_state, expected)
