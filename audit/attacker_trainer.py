"""Trains one network of an audit on batches that its caller provides."""

import copy
import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from funnel.audit.registry import OptimizerConfig
from funnel.models.device import create_autocast
from funnel.training.cuda_graph import StepFunction, capture_step
from funnel.training.optim import DivergenceError, Muon, compute_one_cycle_scale, load_optimizer_state

VALIDATION_FRACTIONS = (0.1, 0.3, 0.7, 1.0)  # of the steps; on a small dataset, the best weights come early
MIN_VALIDATION_STEP = 16  # a validation costs about this many steps
IMPROVEMENT_THRESHOLD_BITS = 0.03
MAX_PIXEL_VALUES_PER_PASS = 2**22  # bounds the activations' memory; a larger batch accumulates its gradient in parts
MIN_PASS_SIZE = 4  # images, for batch normalisation


def count_passes(images: Tensor) -> int:
    """Return the number of parts in which a batch of `images` is processed."""
    return min(math.ceil(images.numel() / MAX_PIXEL_VALUES_PER_PASS), max(1, len(images) // MIN_PASS_SIZE))


class AttackerTrainer:
    """Minimises `compute_loss` of each batch, whose first tensor is its images, over `network`'s parameters.

    After the last step, `network` is in eval mode, with the weights for which `compute_validation_bits` was highest.
    Training ends early at a validation that finds `sufficient_bits`.
    """

    def __init__(
        self,
        network: nn.Module,
        compute_loss: Callable[..., Tensor],
        total_steps: int,
        config: OptimizerConfig,
        compute_validation_bits: Callable[[], float] | None = None,
        sufficient_bits: float = math.inf,
    ):
        self.network, self.total_steps, self._sufficient_bits = network.train(), total_steps, sufficient_bits
        self.completed_steps, self.seconds = 0, 0.0
        self.validation_bits: list[float] = []
        self._compute_loss, self._compute_validation_bits = compute_loss, compute_validation_bits
        self._validation_steps = {
            min(total_steps, max(MIN_VALIDATION_STEP, math.ceil(fraction * total_steps)))
            for fraction in VALIDATION_FRACTIONS
        }
        self._best_weights: dict[str, Tensor] = {}
        device = next(network.parameters()).device
        self._autocast = create_autocast(device)
        self._peak_lrs = _create_optimizers(network, config, device)
        self._update: StepFunction = (
            capture_step(self._update_weights, device) if config.use_cuda_graph else self._update_weights
        )

    @property
    def is_finished(self) -> bool:
        return self.completed_steps == self.total_steps

    @property
    def is_still_improving(self) -> bool:
        """Whether the last validation was clearly the best, or training was too short for two validations."""
        bits = self.validation_bits
        return len(bits) < 2 or bits[-1] > max(bits[:-1]) + IMPROVEMENT_THRESHOLD_BITS

    def step(self, *batch: Tensor) -> None:
        started_at = time.monotonic()
        self.completed_steps += 1
        lr_scale = compute_one_cycle_scale((self.completed_steps - 0.5) / self.total_steps)
        for optimizer, peak_lr in self._peak_lrs.items():
            optimizer.param_groups[0]["lr"].fill_(peak_lr * lr_scale)
        loss = self._update(*batch)
        if self.completed_steps in self._validation_steps:
            if not loss.isfinite():
                raise DivergenceError(f"an attacker's loss is {loss.item()} at step {self.completed_steps}")
            self._validate()
        if self.is_finished:
            self._finish()
        self.seconds += time.monotonic() - started_at

    def _update_weights(self, *batch: Tensor) -> Tensor:
        part_count = count_passes(batch[0])
        self.network.zero_grad()
        for index in range(part_count):
            with self._autocast:
                loss = self._compute_loss(*(tensor[index::part_count] for tensor in batch)) / part_count
            loss.backward()
        for optimizer in self._peak_lrs:
            optimizer.step()
        return loss.detach()

    def _validate(self) -> None:
        if self._compute_validation_bits and len(self._validation_steps) > 1:
            self.network.eval()
            bits = self._compute_validation_bits()
            if bits > max(self.validation_bits, default=-math.inf):
                self._best_weights = copy.deepcopy(self.network.state_dict())
            self.validation_bits.append(bits)
            if bits >= self._sufficient_bits:
                self.completed_steps = self.total_steps
            self.network.train()

    def _finish(self) -> None:
        """Restore the best weights, and free the memory of the optimisers and the CUDA graph."""
        if self._best_weights:
            self.network.load_state_dict(self._best_weights)
        self.network.eval().zero_grad()
        self._best_weights, self._peak_lrs, self._update = {}, {}, self._update_weights

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._peak_lrs],
            "best_weights": self._best_weights,
            "validation_bits": self.validation_bits,
            "completed_steps": self.completed_steps,
            "seconds": self.seconds,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self._best_weights, self.validation_bits = state["best_weights"], state["validation_bits"]
        self.completed_steps, self.seconds = state["completed_steps"], state["seconds"]
        if self.is_finished:
            self._finish()
        for optimizer, optimizer_state in zip(self._peak_lrs, state["optimizers"], strict=True):
            load_optimizer_state(optimizer, optimizer_state)


def _create_optimizers(network: nn.Module, config: OptimizerConfig, device: torch.device) -> dict[Optimizer, float]:
    """Return the optimisers of `network`, each with its peak learning rate."""
    convolutions = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d) and layer.bias is None]
    muon_weights = dict.fromkeys(layer.weight for layer in convolutions if config.muon_lr)
    adam_parameters = [parameter for parameter in network.parameters() if parameter not in muon_weights]
    adam_lr, muon_lr = torch.zeros((), device=device), torch.zeros((), device=device)
    adam = torch.optim.AdamW(adam_parameters, adam_lr, weight_decay=0.05, fused=True, capturable=True)
    return {adam: config.adam_lr, Muon(muon_weights, muon_lr): config.muon_lr or 0}
