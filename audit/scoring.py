"""Calibrates trained attackers, and scores them on the held-out splits."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from funnel.audit.attacker_trainer import AttackerTrainer
from funnel.audit.calibration import MAX_CALIBRATION_LOGITS, LogitCalibrator, Predictions, compute_log_prior
from funnel.audit.checks import SecretEvidence
from funnel.audit.eavesdropper import EavesdropperChannel, Observation
from funnel.audit.estimators import Outcomes, compute_score, estimate_information_gain
from funnel.audit.held_out import ObservedBatch, Observer, ValidationSet, iterate_observations
from funnel.audit.results import HELD_OUT_SPLITS, AttackResult, Estimate
from funnel.audit.settings import MAX_SCORED_IMAGES, MIN_RECEPTIONS
from funnel.core.seeding import derive_seed
from funnel.data.dataset import SPLITS, Dataset, Split
from funnel.models.device import create_autocast

ENSEMBLE = "ensemble"
MAX_CONFUSION_CLASSES = 50


class AttackScorer:
    """Scores attacks on the secret at `secret_index`. A split's channel draws depend only on `seed`."""

    def __init__(self, dataset: Dataset, secret_index: int, seed: int, device: torch.device):
        self.dataset, self.secret_index, self.seed, self.device = dataset, secret_index, seed, device
        self.class_prior = torch.tensor(dataset.train.class_priors[secret_index])
        self.splits = {name: split.take_first(MAX_SCORED_IMAGES) for name, split in dataset.splits.items()}
        self.splits["train"] = dataset.train.take_first(MIN_RECEPTIONS)

    def iterate_predictions(
        self, attackers: Sequence[nn.Module], observe: Observer, split_name: str, max_images: int = MAX_SCORED_IMAGES
    ) -> Iterator[Predictions]:
        """Yield the predictions for each batch. The input at index i is that of the attacker at i % len(attackers)."""
        split, seed = self.splits[split_name].take_first(max_images), derive_seed(self.seed, SPLITS.index(split_name))
        return self._predict_batches(attackers, split, iterate_observations(split, observe, seed, self.device))

    def compute_validation_bits(self, attacker: nn.Module, validation_set: ValidationSet) -> float:
        """Return the bits that `attacker` achieves on `validation_set`, for early stopping."""
        batches = self._predict_batches([attacker], validation_set.split, validation_set.get_batches())
        return LogitCalibrator(
            Predictions.concatenate(batches), self.class_prior, len(validation_set.split)
        ).fitted_bits

    @torch.no_grad()
    def _predict_batches(
        self, attackers: Sequence[nn.Module], split: Split, batches: Iterable[ObservedBatch]
    ) -> Iterator[Predictions]:
        log_prior = compute_log_prior(torch.tensor(split.labels[:, self.secret_index]), len(self.class_prior))
        for observations, labels in batches:
            with create_autocast(self.device):
                logits = torch.stack([network(o).float() for o in observations for network in attackers], 1)
            log_snr = torch.stack([observation.log_snr for observation in observations for _ in attackers], 1)
            yield Predictions(logits.log_softmax(2).cpu(), log_snr.cpu(), labels[:, self.secret_index].cpu(), log_prior)

    def score_attackers(
        self, names: Sequence[str], trainers: Sequence[AttackerTrainer], eavesdropper: EavesdropperChannel
    ) -> SecretEvidence:
        """Score each of the finished `trainers` and, if there are several, their ensemble."""
        ensembles = [(name, [index]) for index, name in enumerate(names)]
        if len(trainers) > 1:
            ensembles.append((ENSEMBLE, list(range(len(trainers)))))
        networks, attacks, information_gains = [trainer.network for trainer in trainers], [], []
        all_outcomes = self._predict_outcomes(networks, [members for _, members in ensembles], eavesdropper)
        for (name, members), outcomes in zip(ensembles, all_outcomes, strict=True):
            information_gains.append({s: self._estimate_gain(outcomes[s], self.splits[s]) for s in outcomes})
            attacks.append(
                AttackResult(
                    attacker=name,
                    secret=self.dataset.secrets[self.secret_index].name,
                    scores={
                        s: compute_score(
                            outcomes[s], self.splits[s].labels[:, self.secret_index], self.splits[s].groups
                        )
                        for s in HELD_OUT_SPLITS
                    },
                    still_improving=any(trainers[index].is_still_improving for index in members),
                    seconds=sum(trainers[index].seconds for index in members),
                    confusion=self._count_confusions(outcomes["test"]),
                )
            )
        return SecretEvidence(
            attacks=attacks,
            max_information_gain={s: max(gains[s].high for gains in information_gains) for s in HELD_OUT_SPLITS},
            training_bits=max(information_gains, key=lambda gains: gains["search"].value)["train"].value,
            training_image_count=len(self.dataset.train),
            class_count=len(self.class_prior),
        )

    def _predict_outcomes(
        self, attackers: Sequence[nn.Module], ensembles: Sequence[list[int]], eavesdropper: EavesdropperChannel
    ) -> list[dict[str, Outcomes]]:
        """Calibrate each of `ensembles`, which are indices into `attackers`, and return its outcomes by split."""

        def observe(images: Tensor, generator: torch.Generator) -> list[Observation]:
            return eavesdropper.observe(images, generator, include_individual=True)

        input_count = len(attackers) * eavesdropper.observation_count
        image_count = min(
            len(self.splits["calibration"]), MAX_CALIBRATION_LOGITS // len(self.class_prior) // input_count
        )
        calibration = Predictions.concatenate(self.iterate_predictions(attackers, observe, "calibration", image_count))
        inputs = [[i for i in range(input_count) if i % len(attackers) in members] for members in ensembles]
        calibrators = [LogitCalibrator(calibration.select_inputs(i), self.class_prior, image_count) for i in inputs]

        outcomes: list[dict[str, Outcomes]] = [{} for _ in ensembles]
        for split_name in (*HELD_OUT_SPLITS, "train"):
            batches = [
                [
                    Outcomes.from_log_probs(
                        calibrator.compute_log_probs(batch.select_inputs(indices)), batch.labels, batch.log_snr[:, 0]
                    )
                    for calibrator, indices in zip(calibrators, inputs, strict=True)
                ]
                for batch in self.iterate_predictions(attackers, observe, split_name)
            ]
            for by_split, ensemble_batches in zip(outcomes, zip(*batches, strict=True), strict=True):
                by_split[split_name] = Outcomes.concatenate(ensemble_batches)
        return outcomes

    def _estimate_gain(self, outcomes: Outcomes, split: Split) -> Estimate:
        log_likelihoods = outcomes.log_likelihoods.reshape(-1, len(split)).mean(0)
        return estimate_information_gain(log_likelihoods, split.labels[:, self.secret_index], split.groups)

    def _count_confusions(self, test_outcomes: Outcomes) -> list[list[int]] | None:
        """Count the first channel draw of each test image."""
        if (class_count := len(self.class_prior)) > MAX_CONFUSION_CLASSES:
            return None
        labels = self.splits["test"].labels[:, self.secret_index]
        cells = labels * class_count + test_outcomes.predicted_labels[: len(labels)]
        confusion: list[list[int]] = np.bincount(cells, minlength=class_count**2).reshape(class_count, -1).tolist()
        return confusion
