import pytest
import torch
from torch import nn

from funnel.audit.attacker_trainer import AttackerTrainer
from funnel.audit.registry import OptimizerConfig
from funnel.training.optim import DivergenceError


def train_linear_layer(total_steps, validation_bits, input_value=1.0):
    """Return a finished trainer whose validations returned `validation_bits`, and its weight at each validation."""
    network, validated_weights = nn.Linear(1, 1), []

    def compute_validation_bits():
        validated_weights.append(network.weight.item())
        return validation_bits[len(validated_weights) - 1]

    trainer = AttackerTrainer(
        network, lambda x: network(x).sum(), total_steps, OptimizerConfig(adam_lr=0.1), compute_validation_bits
    )
    while not trainer.is_finished:
        trainer.step(torch.full((1, 1), input_value))
    return trainer, validated_weights


@pytest.mark.parametrize(
    ("total_steps", "validation_bits", "expected"),
    [
        pytest.param(60, [0.1, 0.2, 0.3, 0.34], True, id="last gain above the threshold"),
        pytest.param(60, [0.1, 0.2, 0.3, 0.32], False, id="last gain below the threshold"),
        pytest.param(60, [0.1, 0.5, 0.2, 0.4], False, id="earlier validation is the best"),
        pytest.param(17, [0.3, 0.3], False, id="two equal validations"),
        pytest.param(16, [], True, id="too few steps for two validations"),
    ],
)
def test_is_still_improving_compares_the_last_validation_with_the_best_earlier_one(
    total_steps, validation_bits, expected
):
    trainer, _ = train_linear_layer(total_steps, validation_bits)
    assert trainer.validation_bits == validation_bits
    assert trainer.is_still_improving is expected


def test_finished_network_has_the_weights_of_the_best_validation():
    trainer, validated_weights = train_linear_layer(60, [0.1, 0.5, 0.2, 0.4])
    assert len(set(validated_weights)) == 4
    assert trainer.network.weight.item() == validated_weights[1]
    assert not trainer.network.training


def test_non_finite_loss_raises_a_divergence_error():
    with pytest.raises(DivergenceError, match="loss is nan at step 16"):
        train_linear_layer(60, [], input_value=torch.nan)
