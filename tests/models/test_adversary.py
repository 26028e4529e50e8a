import pytest
import torch

from funnel.models.adversary import AdversaryEnsemble


@pytest.mark.parametrize(("colluding", "expected_dependencies"), [(False, [False, True, False]), (True, [True] * 3)])
def test_logits_of_an_eve_depend_only_on_her_signal_unless_the_eves_collude(colluding, expected_dependencies):
    received = torch.randn(2, 3, 256, 2, requires_grad=True)
    logits = AdversaryEnsemble((3, 16, 16), 256, 4, eve_count=3, colluding=colluding)(received)
    logits[:, 0 if colluding else 1].sum().backward()
    assert (received.grad.abs().sum((0, 2, 3)) > 0).tolist() == expected_dependencies
