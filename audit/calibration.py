"""Calibrates logits. An overconfident attacker's cross-entropy understates the information that she has."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

MAX_CALIBRATION_LOGITS = 2**26  # bounds the memory of a fit, and so its images if a secret has many classes


@dataclass(frozen=True)
class Predictions:
    """Logits for N receptions of one split. Each input of the ensemble is one attacker applied to one observation."""

    logits: Tensor  # [N, inputs, classes]
    log_snr: Tensor  # [N, inputs]
    labels: Tensor  # [N]
    log_prior: Tensor  # [classes]: of the split

    def select_inputs(self, indices: list[int]) -> Self:
        return type(self)(self.logits[:, indices], self.log_snr[:, indices], self.labels, self.log_prior)

    @classmethod
    def concatenate(cls, batches: Iterable[Self]) -> Self:
        logits, log_snr, labels, log_priors = zip(*(vars(batch).values() for batch in batches), strict=True)
        return cls(torch.cat(logits), torch.cat(log_snr), torch.cat(labels), log_priors[0])


def compute_log_prior(labels: Tensor, class_count: int) -> Tensor:
    """Return the log frequency of each class among `labels`."""
    return (labels.bincount(minlength=class_count) / len(labels)).clamp(min=1e-30).log()


class LogitCalibrator:
    """A weighted sum of the inputs' logits, fitted to `predictions` for `image_count` calibration images.

    Each weight is linear in its input's log SNR, so a reception in a deep fade has less weight. The logits include
    the training split's `class_prior`, which the calibrator replaces with that of the split that it is applied to.
    """

    def __init__(self, predictions: Predictions, class_prior: Tensor, image_count: int):
        input_count = predictions.logits.shape[1]
        self.log_prior, self.mean_log_snr = class_prior.log(), predictions.log_snr.mean(0)
        initial_weights = [torch.full((input_count,), 0.5 / input_count), torch.zeros(input_count)]
        self.weights = torch.stack(initial_weights).requires_grad_()
        self.bias = torch.zeros_like(class_prior, requires_grad=True)
        optimizer = torch.optim.LBFGS([self.weights, self.bias], max_iter=40, line_search_fn="strong_wolfe")

        def compute_loss() -> Tensor:
            optimizer.zero_grad()
            # This penalty is significant only for a small calibration split.
            penalty = (self.weights.square().sum() / 2 + 4 * self.bias.square().sum()) / image_count
            loss = self._compute_cross_entropy(predictions) + penalty
            loss.backward()
            return loss

        with torch.enable_grad():
            optimizer.step(compute_loss)
        self.weights, self.bias = self.weights.detach(), self.bias.detach()
        prior_cross_entropy = -predictions.log_prior[predictions.labels].mean()
        self.fitted_bits = float(prior_cross_entropy - self._compute_cross_entropy(predictions)) / math.log(2)

    def compute_log_probs(self, predictions: Predictions) -> Tensor:
        """Return log q, `[N, classes]`."""
        input_weights = self.weights[0] + self.weights[1] * (predictions.log_snr - self.mean_log_snr)
        evidence = (input_weights[..., None] * (predictions.logits - self.log_prior)).sum(1)
        return (predictions.log_prior + self.bias + evidence).log_softmax(1)

    def _compute_cross_entropy(self, predictions: Predictions) -> Tensor:
        return F.nll_loss(self.compute_log_probs(predictions), predictions.labels)
