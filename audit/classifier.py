"""The classifier of one secret, for clean and degraded images. All audits of a dataset fine-tune copies of it."""

from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from torch.nn import functional as F

from funnel.audit.attacker_trainer import AttackerTrainer, count_passes
from funnel.audit.augmentation import degrade_images, shift_images
from funnel.audit.calibration import MAX_CALIBRATION_LOGITS, LogitCalibrator, Predictions, compute_log_prior
from funnel.audit.estimators import estimate_leakage_bits
from funnel.audit.registry import OptimizerConfig
from funnel.audit.results import Estimate
from funnel.audit.settings import BATCH_SIZE, MAX_SCORED_IMAGES, limit_classifier_steps
from funnel.core.cache import get_cache_directory
from funnel.core.seeding import create_generator, derive_seed, isolate_global_rng
from funnel.data.dataset import Dataset, Split, compute_entropy_bits
from funnel.models.attackers import Classifier
from funnel.models.device import create_autocast
from funnel.models.layers import move_channels_last
from funnel.models.weights import load_weights, serialize_weights
from funnel.training.checkpoint import Checkpointer
from funnel.training.data_loader import BatchLoader
from funnel.training.task import ProgressCallback, Steps, iterate_task, run_steps

CACHE_VERSION = 3  # increment it if the network or its training changes
OPTIMIZER = OptimizerConfig(adam_lr=1e-2, muon_lr=0.1)
STEPS_PER_UPDATE = 2  # Muon's cost does not depend on the batch size, so batches are twice as large
SUFFICIENT_FRACTION = 0.99  # of H(S): training ends at the first validation that finds it


class ClassifierTrainer:
    """A `Task` that trains the classifier of the secret at `secret_index`, and returns its serialised weights."""

    def __init__(self, dataset: Dataset, secret_index: int, steps: int, device: torch.device):
        classifier = _build_classifier(dataset, secret_index, device)

        def compute_loss(images: Tensor, labels: Tensor) -> Tensor:
            return F.cross_entropy(classifier(images, mirrored_count=len(images) // 2), labels[:, secret_index])

        update_count = max(1, limit_classifier_steps(steps, len(dataset.train)) // STEPS_PER_UPDATE)
        self._trainer = AttackerTrainer(
            classifier,
            compute_loss,
            update_count,
            OPTIMIZER,
            lambda: _fit_calibrator(classifier, dataset, secret_index).fitted_bits,
            sufficient_bits=SUFFICIENT_FRACTION * compute_entropy_bits(dataset.calibration.labels[:, secret_index]),
        )
        self._generator = create_generator(0, device)
        self._loader = BatchLoader(dataset.train, device)
        self._batches = self._loader.iterate_shuffled(STEPS_PER_UPDATE * BATCH_SIZE, seed=0)

    @property
    def progress(self) -> float:
        return self._trainer.completed_steps / self._trainer.total_steps

    def step(self) -> None:
        generator = self._generator.manual_seed(derive_seed(self._trainer.completed_steps))
        images, labels = next(self._batches)
        for part in images.tensor_split(count_passes(images)):
            part.copy_(degrade_images(shift_images(part, generator), generator))
        self._trainer.step(images, labels)

    def state_dict(self) -> dict[str, Any]:
        return self._trainer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._trainer.load_state_dict(state)
        self._batches = self._loader.iterate_shuffled(STEPS_PER_UPDATE * BATCH_SIZE, 0, self._trainer.completed_steps)

    def get_result(self) -> bytes:
        return serialize_weights(self._trainer.network)


def iterate_classifier_training(dataset: Dataset, secret_index: int, steps: int, device: torch.device) -> Steps[bytes]:
    """Return steps whose result is the classifier's serialised weights. It is trained once on this machine."""
    path = get_cache_directory() / "classifiers" / f"{dataset.fingerprint}-{secret_index}-{steps}-v{CACHE_VERSION}.bin"
    cache_entry, checkpoint_path = Checkpointer.from_path(path), path.with_suffix(".checkpoint")
    with FileLock(path.with_suffix(".lock")):
        if not (state := cache_entry.load()):
            trainer = ClassifierTrainer(dataset, secret_index, steps, device)
            state = {"weights": (yield from iterate_task(trainer, Checkpointer.from_path(checkpoint_path)))}
            cache_entry.save(state)
            checkpoint_path.unlink(missing_ok=True)
    return bytes(state["weights"])


def load_or_train_classifier(
    dataset: Dataset, secret_index: int, steps: int, device: torch.device, on_progress: ProgressCallback | None = None
) -> bytes:
    return run_steps(iterate_classifier_training(dataset, secret_index, steps, device), on_progress)


def restore_classifier(weights: bytes, dataset: Dataset, secret_index: int, device: torch.device) -> Classifier:
    classifier = _build_classifier(dataset, secret_index, device)
    load_weights(classifier, weights)
    return classifier.eval()


def estimate_clean_image_bits(classifier: Classifier, dataset: Dataset, secret_index: int) -> Estimate:
    """Return the information that `classifier` extracts from the original images of the search split."""
    split = _limit_split(dataset.search, classifier)
    predictions, labels = _predict(classifier, split, secret_index), split.labels[:, secret_index]
    log_q = _fit_calibrator(classifier, dataset, secret_index).compute_log_probs(predictions).numpy()
    return estimate_leakage_bits(log_q[np.arange(len(labels)), labels], labels, split.groups)


def _build_classifier(dataset: Dataset, secret_index: int, device: torch.device) -> Classifier:
    with isolate_global_rng(0, device):
        return move_channels_last(Classifier(dataset.image_shape, len(dataset.secrets[secret_index].classes)), device)


def _limit_split(split: Split, classifier: Classifier) -> Split:
    return split.take_first(min(MAX_SCORED_IMAGES, MAX_CALIBRATION_LOGITS // classifier.class_count))


@torch.no_grad()
def _predict(classifier: Classifier, split: Split, secret_index: int) -> Predictions:
    device, labels = classifier.heads.weight.device, torch.tensor(split.labels[:, secret_index])
    with create_autocast(device):
        logits = torch.cat([classifier(images) for images, _ in BatchLoader(split, device).iterate_in_order()])
    log_q, log_prior = logits.float().log_softmax(1).cpu()[:, None], compute_log_prior(labels, classifier.class_count)
    return Predictions(log_q, torch.zeros(len(split), 1), labels, log_prior)


def _fit_calibrator(classifier: Classifier, dataset: Dataset, secret_index: int) -> LogitCalibrator:
    split = _limit_split(dataset.calibration, classifier)
    class_prior = torch.tensor(dataset.train.class_priors[secret_index])
    return LogitCalibrator(_predict(classifier, split, secret_index), class_prior, len(split))
