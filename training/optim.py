"""Optimisers and a learning rate schedule. Learning rates are tensors, so that a CUDA graph sees their changes."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from funnel.core.errors import FunnelError
from funnel.models.device import has_bfloat16


class DivergenceError(FunnelError):
    """A loss or a weight is NaN or infinite."""


def compute_one_cycle_scale(progress: float) -> float:
    """Return the fraction of the peak learning rate: it rises until `progress` is 0.1, and falls to 0 at 1."""
    return min(progress / 0.1, (1 - progress) / 0.9)


def load_optimizer_state(optimizer: Optimizer, state: dict[str, Any]) -> None:
    """Load `state`, but keep the optimiser's learning rate tensors, which `load_state_dict` replaces with copies."""
    learning_rates = [group["lr"] for group in optimizer.param_groups]
    optimizer.load_state_dict(state)
    for group, learning_rate in zip(optimizer.param_groups, learning_rates, strict=True):
        group["lr"] = learning_rate


class Muon(Optimizer):
    """Muon (Jordan et al., 2024) for convolutions that precede a batch norm. `torch.optim.Muon` takes only matrices."""

    def __init__(self, weights: Iterable[Tensor], lr: Tensor, momentum: float = 0.8):
        super().__init__([{"params": list(weights)}], {"lr": lr, "momentum": momentum})  # a group may be empty

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            if not self.state[weight]:
                self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
            buffer = self.state[weight]["momentum_buffer"].mul_(group["momentum"]).add_(weight.grad)
            direction = weight.grad.add(buffer, alpha=group["momentum"]).permute(0, 2, 3, 1)
            weight.mul_(len(weight) ** 0.5 / weight.norm())  # the batch norm is invariant to this scale
            update = _orthogonalize(direction.flatten(1)).reshape(direction.shape)
            weight.permute(0, 2, 3, 1).addcmul_(update.float(), group["lr"], value=-1)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` after three Newton-Schulz iterations towards the nearest orthogonal matrix."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    x: Tensor = matrix / (matrix.norm() + 1e-7)
    x = x.bfloat16() if has_bfloat16(x.device) else x
    for _ in range(3):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
