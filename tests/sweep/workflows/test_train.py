import pytest
from support import TINY_SPEC

from funnel.sweep import api
from funnel.training import checkpoint
from funnel.training.trainer import Trainer

SPEC = TINY_SPEC | {"training": {"steps": 8, "pretrain_steps": 4, "eves": 1}}


def test_interrupted_training_resumes_from_its_checkpoint_and_gives_the_same_weights(tmp_path, monkeypatch):
    expected_quality = api.train(SPEC, tmp_path / "uninterrupted")
    directory, real_step, started_steps = tmp_path / "resumed", Trainer.step, []

    def step_or_interrupt(trainer):
        started_steps.append(trainer.completed_steps)
        if len(started_steps) == 8:
            raise KeyboardInterrupt
        real_step(trainer)

    monkeypatch.setattr(Trainer, "step", step_or_interrupt)
    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        api.train(SPEC, directory)
    assert list(directory.rglob("checkpoint.bin")) == [directory / "training/checkpoint.bin"]
    with pytest.raises(api.InputError, match="other than this training run"):
        api.train(SPEC, directory, overrides=["training.w=3"])

    assert api.train(SPEC, directory) == expected_quality
    pretraining_steps, steps_before, steps_after = [0, 1, 2, 3], [0, 1, 2, 3], [3, 4, 5, 6, 7]
    assert started_steps == pretraining_steps + steps_before + steps_after
    weights = "bundle/weights.safetensors"
    assert (directory / weights).read_bytes() == (tmp_path / "uninterrupted" / weights).read_bytes()
    assert not list(directory.rglob("checkpoint.bin"))
