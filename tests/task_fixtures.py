"""Functions that run and resume a `Task`, and custom networks that use PyTorch's global generator."""

import math
from dataclasses import replace

from torch import nn

from funnel.audit.settings import AttackerSettings
from funnel.core.custom import CustomClass
from funnel.models.settings import ModelSettings
from funnel.training.checkpoint import deserialize_state, serialize_state
from funnel.training.settings import TrainingSettings, TrialConfig
from funnel.training.task import run_task


class DropoutEncoder(nn.Sequential):
    def __init__(self, image_shape, stream_count, value_count):
        super().__init__(nn.Flatten(), nn.Dropout(0.5), nn.Linear(math.prod(image_shape), stream_count * value_count))


class DropoutAttacker(nn.Module):
    def __init__(self, stream_count, symbol_count, class_count):
        super().__init__()
        self.layers = nn.Sequential(nn.Dropout(0.5), nn.Linear(2 * stream_count * symbol_count, class_count))

    def forward(self, streams, log_snr):
        return self.layers(streams.flatten(1))


DROPOUT_MODEL = ModelSettings(encoder=CustomClass(kind=f"{__file__}:DropoutEncoder"))
DROPOUT_ATTACKER = AttackerSettings(kind=f"{__file__}:DropoutAttacker")


def make_config(**training_fields):
    """Return the configuration of a short training run."""
    return TrialConfig(training=TrainingSettings(**{"steps": 60, "batch_size": 16, "eves": 1} | training_fields))


def run_with_checkpoints(task, checkpoint_steps):
    """Run `task` to its end. Return its result, and its serialised state after each of `checkpoint_steps`."""
    checkpoints, completed_steps = {}, 0
    while task.progress < 1:
        task.step()
        completed_steps += 1
        if completed_steps in checkpoint_steps:
            checkpoints[completed_steps] = serialize_state(task.state_dict())
    return task.get_result(), checkpoints


def resume_task(task, checkpoint):
    """Run the new `task` from `checkpoint` to its end. Return its result, and the number of steps that it ran."""
    task.load_state_dict(deserialize_state(checkpoint))
    progress_values = []
    return run_task(task, on_progress=progress_values.append), len(progress_values)


def clear_durations(audits):
    """Return `audits` with each attack's `seconds` set to 0."""
    return [replace(audit, attacks=[replace(attack, seconds=0) for attack in audit.attacks]) for audit in audits]
