"""The audit: trains new attackers against a frozen link, and scores them on images that none was trained on."""

import math
from collections.abc import Iterator, Sequence
from enum import IntEnum, auto
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from funnel.audit.attacker_trainer import AttackerTrainer
from funnel.audit.attackers import AttackerContext, build_attacker
from funnel.audit.augmentation import shift_images
from funnel.audit.checks import BOUNDS_CONTRADICT, list_failed_checks
from funnel.audit.classifier import estimate_clean_image_bits, restore_classifier
from funnel.audit.eavesdropper import EavesdropperChannel, Observation, observe_mixture
from funnel.audit.gallery_bound import compute_upper_bounds
from funnel.audit.held_out import ValidationSet
from funnel.audit.registry import FROM_SCRATCH
from funnel.audit.results import AuditResult, UpperBound
from funnel.audit.scoring import AttackScorer
from funnel.audit.settings import (
    BATCH_SIZE,
    MIN_RECEPTIONS,
    AttackerSettings,
    AuditSettings,
    WiretapChannel,
    compute_sharing_factor,
)
from funnel.channels.settings import ChannelSettings
from funnel.core.seeding import create_generator, derive_seed, isolate_global_rng
from funnel.data.dataset import Dataset
from funnel.models.attackers import Reconstructor
from funnel.models.layers import move_channels_last
from funnel.models.link import Link
from funnel.training.data_loader import BatchLoader

RECONSTRUCTION_STEP_FRACTION = 1 / 3  # of the steps of the attacker that uses the reconstructor
BOUND_RECEPTIONS_PER_STEP, MAX_BOUND_RECEPTIONS = 16, 10_000  # the upper bound's precision follows the audit's budget
RECONSTRUCTOR_WEIGHTS = "reconstructor"

type AttackerWeights = dict[str, dict[str, Tensor]]  # the state of each network


class AuditCondition(NamedTuple):
    bob_channel: ChannelSettings
    wiretap: WiretapChannel


class _Purpose(IntEnum):
    """Keys that give each use of random numbers its own seed."""

    EQUALIZER = auto()
    TRAINING_CHANNELS = auto()
    NETWORKS = auto()
    SCORING = auto()
    EXAMPLES = auto()
    UPPER_BOUND = auto()
    VALIDATION = auto()


class LeakageAuditor:
    """The entry point of every audit: a `Task` whose result is the `AuditResult` of `link` under each of `conditions`.

    One set of attackers trains on a mixture of the conditions, and is then calibrated and scored for each. The Eves
    of all conditions must either know the gains or not, because that determines what an attacker's inputs mean.

    It runs in stages. If an attacker uses the reconstructor, the first stage trains that to reconstruct images. Each
    further stage trains all the attackers of one secret on shared batches. `classifier_weights` has the serialised
    classifier of each secret.

    With `initial_weights`, the attackers continue from an earlier audit. In a `confirmation_round` above 0, the image
    attackers are deeper and the training images are augmented, so that a long budget does not merely overfit.
    """

    def __init__(
        self,
        link: Link,
        *,
        conditions: Sequence[AuditCondition],
        dataset: Dataset,
        settings: AuditSettings,
        classifier_weights: Sequence[bytes],
        device: torch.device,
        seed: int = 0,
        confirmation_round: int = 0,
        initial_weights: AttackerWeights | None = None,
    ):
        self.confirmation_round, self.initial_weights = confirmation_round, initial_weights or {}
        settings = settings.scale_steps(compute_sharing_factor(len(conditions)))
        self.dataset, self.settings, self.device, self.seed = dataset, settings, device, seed
        self.classifiers = [restore_classifier(w, dataset, i, device) for i, w in enumerate(classifier_weights)]
        assert len({wiretap.knows_channel for _, wiretap in conditions}) == 1
        self.eavesdroppers: list[EavesdropperChannel] = []
        generator, equalizer = create_generator(derive_seed(seed, _Purpose.EQUALIZER), device), None
        for bob_channel, wiretap in conditions:
            self.eavesdroppers.append(
                EavesdropperChannel(link, bob_channel, wiretap, dataset.train, generator, equalizer)
            )
            # Bob's channel affects the codewords only if the encoder takes his gains.
            if "bob_gains" not in link.encoder_inputs or len({c.bob_channel.identity for c in conditions}) == 1:
                equalizer = self.eavesdroppers[0].equalizer
        scoring_seed = derive_seed(seed, _Purpose.SCORING)
        self.scorers = [AttackScorer(dataset, i, scoring_seed, device) for i in range(len(dataset.secrets))]
        self.validation_set = ValidationSet(
            dataset.calibration, self.eavesdroppers, derive_seed(seed, _Purpose.VALIDATION)
        )
        self.reconstructor: Reconstructor | None = None
        self.stages: list[list[AttackerTrainer]] = []  # those that have started

        steps = [(attacker, settings.get_attacker_steps(attacker)) for attacker in settings.attackers]
        reconstructor_steps = max((n for attacker, n in steps if attacker.traits.uses_reconstructor), default=0)
        self._reconstruction_steps = math.ceil(RECONSTRUCTION_STEP_FRACTION * reconstructor_steps)
        if RECONSTRUCTOR_WEIGHTS in self.initial_weights:
            with isolate_global_rng(0, device):
                self._build_reconstructor().eval().load_state_dict(self.initial_weights[RECONSTRUCTOR_WEIGHTS])
            self._reconstruction_steps = 0
        self._total_steps = self._reconstruction_steps + len(dataset.secrets) * max(n for _, n in steps)
        self._completed_steps = 0
        self._batches = self._iterate_batches(0)

    @property
    def progress(self) -> float:
        return self._completed_steps / self._total_steps

    @property
    def attack_stages(self) -> list[list[AttackerTrainer]]:
        """The stage of each secret whose attackers have started."""
        return self.stages[1:] if self._reconstruction_steps else self.stages

    def step(self) -> None:
        with isolate_global_rng(derive_seed(self.seed, _Purpose.NETWORKS, self._completed_steps), self.device):
            if not self.stages or all(trainer.is_finished for trainer in self.stages[-1]):
                self._start_stage()
            batch = next(self._batches)
            for trainer in self.stages[-1]:
                if not trainer.is_finished:
                    trainer.step(*batch)
        self._completed_steps += 1

    def state_dict(self) -> dict[str, Any]:
        stages = [[trainer.state_dict() for trainer in stage] for stage in self.stages]
        return {"completed_steps": self._completed_steps, "stages": stages, "inputs": self._describe_inputs()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("inputs") != self._describe_inputs():  # the attackers in `state` have missed one of these
            return
        for stage_state in state["stages"]:
            with isolate_global_rng(0, self.device):
                self._start_stage()
            for trainer, trainer_state in zip(self.stages[-1], stage_state, strict=True):
                trainer.load_state_dict(trainer_state)
        self._completed_steps = state["completed_steps"]
        self._batches = self._iterate_batches(self._completed_steps)

    def get_result(self) -> list[AuditResult]:
        """Score the attackers on the held-out splits, compute the upper bounds, and check the results."""
        reception_count = min(
            max(BOUND_RECEPTIONS_PER_STEP * self.settings.steps, MIN_RECEPTIONS), MAX_BOUND_RECEPTIONS
        )
        seed = derive_seed(self.seed, _Purpose.UPPER_BOUND)
        upper_bounds = compute_upper_bounds(self.eavesdroppers, self.dataset, reception_count, seed)
        return list(map(self._score_condition, self.eavesdroppers, upper_bounds))

    def get_attacker_weights(self) -> AttackerWeights:
        """Return the weights from which a later audit of this link can continue. Call this after the last step."""
        weights = {
            f"{secret_index} {attacker.identity}": trainer.network.state_dict()
            for secret_index, trainers in enumerate(self.attack_stages)
            for attacker, trainer in zip(self.settings.attackers, trainers, strict=True)
        }
        return weights | ({RECONSTRUCTOR_WEIGHTS: self.reconstructor.state_dict()} if self.reconstructor else {})

    @torch.no_grad()
    def reconstruct_images(self, images: Tensor, condition_index: int) -> Tensor:
        """Return Eve's best reconstructions of `images`. Call this after the last step."""
        generator = create_generator(derive_seed(self.seed, _Purpose.EXAMPLES), self.device)
        (observation,) = self.eavesdroppers[condition_index].observe(images, generator)
        decoded: Tensor = self.reconstructor(*observation) if self.reconstructor else observation.decoded_images
        return decoded.clamp(0, 1)

    def _describe_inputs(self) -> list[str]:
        return [*(eavesdropper.wiretap.identity for eavesdropper in self.eavesdroppers), *self.initial_weights]

    def _score_condition(self, eavesdropper: EavesdropperChannel, upper_bounds: dict[str, UpperBound]) -> AuditResult:
        names, attacks, failed_checks = [attacker.name for attacker in self.settings.attackers], [], {}
        for index, (secret, trainers) in enumerate(zip(self.dataset.secrets, self.attack_stages, strict=True)):
            evidence = self.scorers[index].score_attackers(names, trainers, eavesdropper)
            attacks += evidence.attacks
            measure_control_bits = partial(self._measure_control_bits, index)
            failed_checks[secret.name] = list_failed_checks(
                evidence, upper_bounds.get(secret.name), measure_control_bits
            )
        return AuditResult(
            wiretap=eavesdropper.wiretap,
            attacks=attacks,
            conclusive={name: not reasons for name, reasons in failed_checks.items()},
            failed_checks=failed_checks,
            upper_bounds={k: bound for k, bound in upper_bounds.items() if BOUNDS_CONTRADICT not in failed_checks[k]},
            confirmation_round=self.confirmation_round,
        )

    def _iterate_batches(self, start_step: int) -> Iterator[tuple[Tensor, ...]]:
        """Yield each step's images, labels and fields of `Observation`, with every condition in every batch.

        The images of several steps are observed at once, so that each condition's share is an efficient batch.
        """
        loader = BatchLoader(self.dataset.train, self.device)
        image_count = loader.inference_batch_size * (len(self.eavesdroppers) if self.device.type == "cpu" else 1)
        steps_per_chunk = max(1, image_count // BATCH_SIZE)
        first_chunk, skipped_count = divmod(start_step, steps_per_chunk)
        batches = loader.iterate_shuffled(
            BATCH_SIZE, self.seed + self.confirmation_round, first_chunk * steps_per_chunk
        )
        for chunk_index in count(first_chunk):
            images, labels = map(torch.cat, zip(*islice(batches, steps_per_chunk), strict=True))
            seed = derive_seed(self.seed, _Purpose.TRAINING_CHANNELS, self.confirmation_round, chunk_index)
            generator = create_generator(seed, self.device)
            if self.confirmation_round:
                # A quarter of the images stay in place, in case the secret depends on exact positions.
                is_fixed = torch.arange(len(images), device=self.device) // steps_per_chunk % 4 == 0
                images = images.where(is_fixed[:, None, None, None], shift_images(images, generator))
            tensors = images, labels, *observe_mixture(self.eavesdroppers, images, generator)
            for index in range(skipped_count if chunk_index == first_chunk else 0, steps_per_chunk):
                yield tuple(tensor[index::steps_per_chunk] for tensor in tensors)

    def _start_stage(self) -> None:
        if self._reconstruction_steps and not self.stages:
            self.stages.append([self._create_reconstructor_trainer()])
        else:
            secret_index = len(self.attack_stages)
            self.stages.append([self._create_attacker_trainer(a, secret_index) for a in self.settings.attackers])

    def _build_reconstructor(self) -> Reconstructor:
        network = Reconstructor(self.dataset.image_shape, *self.eavesdroppers[0].stream_shape)
        self.reconstructor = move_channels_last(network, self.device)
        return network

    def _create_reconstructor_trainer(self) -> AttackerTrainer:
        network = self._build_reconstructor()

        def compute_loss(images: Tensor, labels: Tensor, *observation: Tensor) -> Tensor:
            return F.mse_loss(network(*observation), images)

        return AttackerTrainer(network, compute_loss, self._reconstruction_steps, FROM_SCRATCH)

    def _create_attacker_trainer(self, settings: AttackerSettings, secret_index: int) -> AttackerTrainer:
        stream_count, symbol_count = self.eavesdroppers[0].stream_shape
        context = AttackerContext(
            image_shape=self.dataset.image_shape,
            stream_count=stream_count,
            symbol_count=symbol_count,
            classifier=self.classifiers[secret_index],
            reconstructor=self.reconstructor,
            is_confirmation=self.confirmation_round > 0,
            device=self.device,
        )
        attacker, optimizer = build_attacker(settings, context)
        # The weights of a full audit's attacker do not include the blocks that the confirmation adds.
        attacker.load_state_dict(self.initial_weights.get(f"{secret_index} {settings.identity}", {}), strict=False)
        scorer = self.scorers[secret_index]

        def compute_loss(images: Tensor, labels: Tensor, *observation: Tensor) -> Tensor:
            return F.cross_entropy(attacker(Observation(*observation)), labels[:, secret_index])

        steps = self.settings.get_attacker_steps(settings)
        return AttackerTrainer(
            attacker,
            compute_loss,
            steps,
            optimizer,
            lambda: scorer.compute_validation_bits(attacker, self.validation_set),
        )

    def _measure_control_bits(self, secret_index: int) -> float:
        return estimate_clean_image_bits(self.classifiers[secret_index], self.dataset, secret_index).low
