from dataclasses import replace

import pytest
from task_fixtures import DROPOUT_MODEL, make_config, resume_task, run_with_checkpoints

from funnel.audit.cotrained import score_adversaries
from funnel.models.device import CPU
from funnel.models.weights import serialize_weights
from funnel.training.checkpoint import Checkpointer
from funnel.training.optim import DivergenceError
from funnel.training.task import run_task
from funnel.training.trainer import Trainer


def assert_outputs_equal(actual, expected):
    assert actual.serialize_weights() == expected.serialize_weights()
    assert serialize_weights(actual.game.adversaries) == serialize_weights(expected.game.adversaries)
    assert actual.curves == expected.curves


def test_run_from_a_valid_or_corrupt_checkpoint_equals_an_uninterrupted_run(digits, tmp_path):
    config, path = make_config(eves=2, eve_steps=2, colluding=True), tmp_path / "checkpoint"
    expected, checkpoints = run_with_checkpoints(Trainer(config, digits, CPU), {25, 50})
    for checkpoint, remaining_steps in [(checkpoints[25], 35), (checkpoints[50][:-100], 60)]:
        path.write_bytes(checkpoint)
        progress_values = []
        actual = run_task(Trainer(config, digits, CPU), Checkpointer.from_path(path), progress_values.append)
        assert len(progress_values) == remaining_steps
        assert_outputs_equal(actual, expected)


@pytest.mark.parametrize(
    "config",
    [make_config(steps=32), make_config(steps=32, w=0), replace(make_config(steps=32), model=DROPOUT_MODEL)],
    ids=["defended", "undefended", "dropout"],
)
def test_run_resumed_between_curve_points_equals_an_uninterrupted_run(digits, config):
    config = config.replace_training(batch_size=40)  # an epoch has 26 steps
    expected, checkpoints = run_with_checkpoints(Trainer(config, digits, CPU), {23, 29})
    for step in (23, 29):
        actual, step_count = resume_task(Trainer(config, digits, CPU), checkpoints[step])
        assert step_count == 32 - step
        assert_outputs_equal(actual, expected)


@pytest.mark.parametrize("loss", ["alc", "negative_ce"])
def test_larger_w_reduces_the_leakage_to_the_training_adversary(digits, loss):
    def measure_leakage_bits(w):
        output = run_task(Trainer(make_config(w=w, loss=loss, steps=150), digits, CPU))
        return score_adversaries(output.game, digits, 15)["tint"].bits.value

    assert measure_leakage_bits(w=1e-6) > 1.5
    assert measure_leakage_bits(w=3) < 0.7


def test_divergence_error_names_the_learning_rate(digits):
    with pytest.raises(DivergenceError, match=r"training\.learning_rate \(currently 1e\+30\)"):
        run_task(Trainer(replace(make_config(learning_rate=1e30), seed=1), digits, CPU))
