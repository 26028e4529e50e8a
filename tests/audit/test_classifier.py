import pytest
from task_fixtures import resume_task, run_with_checkpoints

from funnel.audit.classifier import (
    ClassifierTrainer,
    estimate_clean_image_bits,
    load_or_train_classifier,
    restore_classifier,
)
from funnel.data.loader import load_dataset
from funnel.data.settings import DataSettings
from funnel.models.device import CPU
from funnel.training.task import run_task


@pytest.fixture(scope="module")
def digit_classes():
    """Unlike the tint, this secret is not learned within a few steps."""
    return load_dataset(DataSettings(secret="digit"))


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("funnel.audit.classifier.BATCH_SIZE", 16)


def test_resumed_trainer_ends_with_the_same_weights(digit_classes):
    """40 steps are 20 updates, and the first validation follows update 16."""
    expected, checkpoints = run_with_checkpoints(ClassifierTrainer(digit_classes, 0, 40, CPU), {13, 17, 20})
    for update_count in (13, 17, 20):
        actual, remaining_count = resume_task(ClassifierTrainer(digit_classes, 0, 40, CPU), checkpoints[update_count])
        assert remaining_count == 20 - update_count
        assert actual == expected


def test_interrupted_cached_training_resumes_and_deletes_its_checkpoint(digit_classes, tmp_path, monkeypatch):
    monkeypatch.setenv("FUNNEL_CACHE", str(tmp_path))
    expected = run_task(ClassifierTrainer(digit_classes, 0, 40, CPU))
    monkeypatch.setattr("funnel.training.checkpoint.INTERVAL_SECONDS", 0)

    def interrupt_training(progress):
        if progress >= 0.9:  # after the first validation
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load_or_train_classifier(digit_classes, 0, 40, CPU, interrupt_training)
    progress_values = []
    assert load_or_train_classifier(digit_classes, 0, 40, CPU, progress_values.append) == expected
    assert progress_values == [0.95, 1]
    assert not list(tmp_path.rglob("*checkpoint"))


def test_training_ends_when_a_validation_finds_the_whole_secret(digits):
    progress_values = []
    weights = run_task(ClassifierTrainer(digits, 0, 800, CPU), on_progress=progress_values.append)
    assert len(progress_values) <= 0.3 * 400
    assert estimate_clean_image_bits(restore_classifier(weights, digits, 0, CPU), digits, 0).value > 1.95
