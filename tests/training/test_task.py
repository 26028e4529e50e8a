"""Tasks in one process affect neither each other nor PyTorch's global generator."""

from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch
from task_fixtures import DROPOUT_ATTACKER, DROPOUT_MODEL, clear_durations, make_config

from funnel.audit.auditor import AuditCondition, LeakageAuditor
from funnel.audit.classifier import ClassifierTrainer
from funnel.audit.results import AuditResult
from funnel.audit.settings import AttackerSettings, AuditSettings, Threat
from funnel.models.device import CPU
from funnel.training.task import run_task
from funnel.training.trainer import Trainer, TrainingOutput


@pytest.fixture
def task_factories(digits, monkeypatch):
    """Functions that each create a task of a few steps, by name."""
    for name in ("auditor.BATCH_SIZE", "classifier.BATCH_SIZE", "settings.MIN_RECEPTIONS"):
        monkeypatch.setattr(f"funnel.audit.{name}", 16)
    config = make_config(steps=5)
    link = run_task(Trainer(make_config(steps=1), digits, CPU)).link
    classifier_weights = run_task(ClassifierTrainer(digits, 0, 2, CPU))
    return {
        "trainer": lambda: Trainer(config, digits, CPU),
        "dropout_trainer": lambda: Trainer(replace(config, model=DROPOUT_MODEL), digits, CPU),
        "classifier": lambda: ClassifierTrainer(digits, 0, 8, CPU),
        "auditor": lambda: LeakageAuditor(
            link,
            conditions=[AuditCondition(config.link.channel, Threat().to_wiretap(config.link.channel))],
            dataset=digits,
            settings=AuditSettings(attackers=(AttackerSettings(kind="reconstructor"), DROPOUT_ATTACKER), steps=4),
            classifier_weights=[classifier_weights],
            device=CPU,
        ),
    }


@contextmanager
def assert_global_rng_unchanged():
    """Draw from the global generator, and assert that the block leaves its state unchanged."""
    torch.rand(3)
    initial_state = torch.get_rng_state()
    yield
    assert torch.equal(torch.get_rng_state(), initial_state)


def to_comparable(task_result):
    match task_result:
        case TrainingOutput():
            return task_result.serialize_weights(), task_result.curves
        case [AuditResult()]:
            return clear_durations(task_result)
        case bytes():
            return task_result
    raise TypeError(f"unexpected result type {type(task_result)}")


@pytest.mark.parametrize(
    "names",
    [("trainer", "classifier"), ("dropout_trainer", "dropout_trainer"), ("dropout_trainer", "auditor")],
    ids="+".join,
)
def test_interleaved_tasks_equal_separate_runs_and_preserve_the_global_rng(task_factories, names):
    expected_results = {name: to_comparable(run_task(task_factories[name]())) for name in set(names)}

    with assert_global_rng_unchanged():
        tasks = [task_factories[name]() for name in names]
    while unfinished_tasks := [task for task in tasks if task.progress < 1]:
        for task in unfinished_tasks:
            with assert_global_rng_unchanged():
                task.step()
    for name, task in zip(names, tasks, strict=True):
        with assert_global_rng_unchanged():
            assert to_comparable(task.get_result()) == expected_results[name]
