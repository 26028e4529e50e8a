"""The task that trains a link: it adds batches, the schedule, curves and a divergence check to the minimax game."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from funnel.core.seeding import derive_seed, isolate_global_rng
from funnel.data.dataset import Dataset
from funnel.models.link import Link
from funnel.models.weights import load_weights, serialize_weights
from funnel.training.cuda_graph import capture_step
from funnel.training.data_loader import BatchLoader
from funnel.training.minimax import STEP_METRICS, MinimaxGame
from funnel.training.optim import DivergenceError, compute_one_cycle_scale
from funnel.training.settings import TrialConfig

MAX_CURVE_POINTS = 100
METRICS_INTERVAL_STEPS = 25  # reading the metrics synchronises with the device


@dataclass(frozen=True)
class TrainingOutput:
    game: MinimaxGame
    curves: list[dict[str, float]]  # each has `step`, and the recent mean of each of STEP_METRICS

    @property
    def link(self) -> Link:
        return self.game.link

    def serialize_weights(self) -> bytes:
        return serialize_weights(self.link.networks)


class Trainer:
    """A `Task` that trains the link of `config`, from the serialised `initial_weights` or else from random ones."""

    def __init__(
        self, config: TrialConfig, dataset: Dataset, device: torch.device, initial_weights: bytes | None = None
    ):
        self.config, self.device = config, device
        self.game = MinimaxGame(config, dataset, device)
        if initial_weights is not None:
            load_weights(self.game.link.networks, initial_weights)
        self.completed_steps, self._has_custom_classes = 0, bool(config.custom_classes)
        self.curves: list[dict[str, float]] = []
        self._recent_metrics: list[Tensor] = []
        self._loader = BatchLoader(dataset.train, device)
        self._batches = self._loader.iterate_shuffled(config.training.batch_size, config.seed)
        self._captured_step = capture_step(self.game.step, device, self.game.generator)

    @property
    def progress(self) -> float:
        return self.completed_steps / steps if (steps := self.config.training.steps) else 1

    def step(self) -> None:
        settings = self.config.training
        self.completed_steps += 1
        if settings.schedule == "one_cycle":
            lr_scale = compute_one_cycle_scale((self.completed_steps - 0.5) / settings.steps)
            self.game.learning_rate.fill_(settings.learning_rate * lr_scale)
        # A seed for each step keeps the generator's state, which differs between devices, out of checkpoints.
        step_seed = derive_seed(self.config.seed, self.completed_steps)
        self.game.generator.manual_seed(step_seed)
        if self._has_custom_classes:  # they may use dropout, or operations that a CUDA graph cannot capture
            with isolate_global_rng(derive_seed(step_seed), self.device):
                self._recent_metrics.append(self.game.step(*next(self._batches)))
        else:
            self._recent_metrics.append(self._captured_step(*next(self._batches)))
        if self.completed_steps % METRICS_INTERVAL_STEPS == 0 or self.completed_steps == settings.steps:
            self._record_metrics()

    def _record_metrics(self) -> None:
        """Add a point to the curves if one is due. Raise `DivergenceError` if a metric or a weight is not finite."""
        metrics = dict(zip(STEP_METRICS, torch.stack(self._recent_metrics).mean(0).tolist(), strict=True))
        self._recent_metrics = []
        weight_norm = float(torch.nn.utils.get_total_norm(self.game.link_parameters))
        if not all(map(math.isfinite, [weight_norm, *metrics.values()])):
            raise DivergenceError(
                f"diverged: NaN or infinity by step {self.completed_steps}; "
                f"reduce training.learning_rate (currently {self.config.training.learning_rate:g})"
            )
        if len(self.curves) < MAX_CURVE_POINTS * self.completed_steps / self.config.training.steps:
            self.curves.append({"step": self.completed_steps, **metrics})

    def state_dict(self) -> dict[str, Any]:
        position = {"step": self.completed_steps, "curves": self.curves, "recent_metrics": self._recent_metrics}
        return self.game.state_dict() | position

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.game.load_state_dict(state)
        self.completed_steps, self.curves = state["step"], state["curves"]
        # Format 1 saved checkpoints only when there were no recent metrics, and has no such key.
        self._recent_metrics = [metrics.to(self.device) for metrics in state.get("recent_metrics", [])]
        self._batches = self._loader.iterate_shuffled(self.config.training.batch_size, self.config.seed, state["step"])

    def get_result(self) -> TrainingOutput:
        """Freeze the link, and return it with its adversaries and its curves."""
        self.game.link.networks.eval().requires_grad_(False)
        return TrainingOutput(self.game, self.curves)
