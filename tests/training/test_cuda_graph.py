"""A CUDA graph requires that each step launches the same kernels with the same constants, and never synchronises.

This module must run on Python 3.12 with PyTorch 2.11, so it imports nothing from `funnel.sweep`.
"""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from funnel.audit.auditor import AuditCondition, LeakageAuditor
from funnel.audit.classifier import STEPS_PER_UPDATE, ClassifierTrainer
from funnel.audit.quality import QualityEvaluator
from funnel.audit.registry import BUILT_IN_ATTACKERS
from funnel.audit.settings import AttackerSettings, AuditSettings, Threat
from funnel.channels.settings import ChannelSettings, LinkSettings, SchemeSettings
from funnel.models.device import CPU
from funnel.models.link import build_link
from funnel.models.settings import ModelSettings
from funnel.training.cuda_graph import WARM_UP_STEPS
from funnel.training.settings import TrainingSettings, TrialConfig
from funnel.training.task import run_task
from funnel.training.trainer import Trainer

STEP_COUNT = WARM_UP_STEPS + 3
CAPTURED_ATTACKERS = [kind for kind, traits in BUILT_IN_ATTACKERS.items() if traits.optimizer.use_cuda_graph]
# These copy between the host and the device, or have an output shape that depends on the data.
SYNCHRONIZING_OPERATIONS = {"_local_scalar_dense", "item", "nonzero", "lift_fresh"}


class OperationRecorder(TorchDispatchMode):
    """Records the name of each ATen operation, with its constants and the shapes of its tensors."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.namespace == "aten":
            signature = tree_map(
                lambda x: getattr(x, "shape", None if isinstance(x, torch.Generator) else x), (args, kwargs)
            )
            self.operations.append((str(operation), signature))
        return operation(*args, **kwargs or {})


@pytest.fixture
def recordings(monkeypatch):
    """One list for each call of `capture_step`, with the operations of each call of its step function."""
    recordings = []

    def record_step(step, device, generator=None):
        recordings.append(recording := [])

        def run_step(*inputs):
            with OperationRecorder() as recorder:
                output = step(*inputs)
            recording.append(recorder.operations)
            return output

        return run_step

    for module in ("training.trainer", "audit.attacker_trainer"):
        monkeypatch.setattr(f"funnel.{module}.capture_step", record_step)
    return recordings


def assert_capturable(recording):
    captured_operations, *later_steps = recording[WARM_UP_STEPS:]
    assert captured_operations
    assert later_steps == [captured_operations] * 2
    assert not {name.split(".")[1] for name, _ in captured_operations} & SYNCHRONIZING_OPERATIONS


@pytest.mark.parametrize(
    ("scheme", "loss"),
    [("plain", "alc"), ("artificial_noise", "negative_ce"), ("space_time", "alc"), ("pilots", "hsic")],
)
def test_minimax_step_is_capturable(digits, recordings, scheme, loss):
    training = TrainingSettings(steps=STEP_COUNT, loss=loss, eve_steps=2, colluding=True)
    config = TrialConfig(link=LinkSettings(scheme=SchemeSettings(kind=scheme)), training=training)
    run_task(Trainer(config, digits, CPU))
    (recording,) = recordings
    assert_capturable(recording)


def test_classifier_step_is_capturable(digits, recordings):
    run_task(ClassifierTrainer(digits, 0, STEPS_PER_UPDATE * STEP_COUNT, CPU))
    (recording,) = recordings
    assert_capturable(recording)


@pytest.mark.parametrize("kind", CAPTURED_ATTACKERS)
def test_attacker_step_and_reconstruction_step_are_capturable(digits, recordings, monkeypatch, kind):
    monkeypatch.setattr("funnel.audit.auditor.BATCH_SIZE", 4)
    monkeypatch.setattr("funnel.audit.auditor.RECONSTRUCTION_STEP_FRACTION", 1)
    # The operations do not depend on the weights, so the link and the classifier are untrained.
    untrained_classifier = ClassifierTrainer(digits, 0, 1, CPU).get_result()
    recordings.clear()
    auditor = LeakageAuditor(
        build_link(LinkSettings(), ModelSettings(width=4), digits.image_shape, CPU),
        conditions=[AuditCondition(ChannelSettings(), Threat().to_wiretap(ChannelSettings()))],
        dataset=replace(digits, train=digits.train.take_first(64)),
        settings=AuditSettings(attackers=(AttackerSettings(kind=kind, steps=STEP_COUNT),)),
        classifier_weights=[untrained_classifier],
        device=CPU,
    )
    while auditor.progress < 1:
        auditor.step()
    assert len(recordings) == (2 if BUILT_IN_ATTACKERS[kind].uses_reconstructor else 1)
    for recording in recordings:
        assert_capturable(recording)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
def test_cuda_graph_trains_to_the_same_ssim_as_eager_steps(digits, monkeypatch):
    def train_and_measure_ssim():
        device = torch.device("cuda")
        link = run_task(Trainer(TrialConfig(training=TrainingSettings(steps=200, w=0.01)), digits, device)).link
        return QualityEvaluator(link, ChannelSettings(), 20, device).evaluate_split(digits.test).ssim.value

    graph_ssim = train_and_measure_ssim()
    monkeypatch.setattr("funnel.training.cuda_graph.WARM_UP_STEPS", 200)
    assert graph_ssim == pytest.approx(train_and_measure_ssim(), abs=0.03)
