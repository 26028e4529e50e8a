"""Estimates of leakage, accuracy and image quality, with bootstrap confidence intervals."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from funnel.audit.results import Estimate, Score
from funnel.data.dataset import compute_entropy_bits

type Floats = NDArray[np.floating]
type Integers = NDArray[np.integer]

BOOTSTRAP_RESAMPLES = 500


def estimate_mean(values: Floats, groups: Integers) -> Estimate:
    """Return the mean of `values`, with an interval from resampling entire `groups`."""
    group_indices = np.unique(groups, return_inverse=True)[1]
    sums, counts = np.bincount(group_indices, values), np.bincount(group_indices)
    rng = np.random.default_rng(0)
    resamples = (rng.integers(len(sums), size=len(sums)) for _ in range(BOOTSTRAP_RESAMPLES))
    low, high = np.quantile([sums[indices].sum() / counts[indices].sum() for indices in resamples], [0.025, 0.975])
    return Estimate(float(sums.sum() / counts.sum()), float(low), float(high))


def estimate_fifth_percentile(values: Floats, groups: Integers) -> Estimate:
    """Return the 5th percentile of `values`. Its interval is that of the fraction below it, mapped to quantiles."""
    percentile = float(np.quantile(values, 0.05))
    fraction_below = estimate_mean((values <= percentile).astype(float), groups)
    low, high = np.quantile(values, np.clip(0.05 + np.array(fraction_below.interval) - fraction_below.value, 0, 1))
    return Estimate(percentile, float(low), float(high))


def estimate_information_gain(log_likelihoods: Floats, labels: Integers, groups: Integers) -> Estimate:
    """Return the mean of log₂ q(s|z) − log₂ p(s), which is negative if q is worse than a blind guess.

    `log_likelihoods` has ln q of each true label. p is the empirical distribution of `labels`.
    """
    label_probabilities = np.bincount(labels)[labels] / len(labels)
    return estimate_mean((log_likelihoods - np.log(label_probabilities)) / np.log(2), groups)


def estimate_leakage_bits(log_likelihoods: Floats, labels: Integers, groups: Integers) -> Estimate:
    """Return the information gain, a lower bound on I(S; Z), clipped to [0, H(S)]."""
    bits = estimate_information_gain(log_likelihoods, labels, groups)
    return Estimate(*np.clip([bits.value, bits.low, bits.high], 0, compute_entropy_bits(labels)).tolist())


def select_top_decile(log_snr: Floats) -> NDArray[np.bool]:
    """Return a mask of the receptions in the top decile of `log_snr`. Without fading, that is all of them."""
    return log_snr >= np.quantile(log_snr, 0.9) - 1e-4


def compute_balanced_accuracy(predicted_labels: Integers, labels: Integers) -> float:
    """Return the mean recall of the classes that occur in `labels`."""
    from torchmetrics.functional.classification import multiclass_recall  # slow to import

    class_count = max(1, int(labels.max()), int(predicted_labels.max())) + 1
    recalls = multiclass_recall(torch.tensor(predicted_labels), torch.tensor(labels), class_count, average="none")
    return float(recalls.numpy()[np.unique(labels)].mean())


class Outcomes(NamedTuple):
    """What a score needs from a classifier's outputs, `[N]` each. Unlike log q, it does not grow with the classes."""

    log_likelihoods: Floats  # ln q of the true label
    predicted_labels: Integers
    log_snr: Floats  # ranks Eve's channels

    @classmethod
    def from_log_probs(cls, log_q: Tensor, labels: Tensor, log_snr: Tensor) -> Self:
        log_likelihoods = log_q.take_along_dim(labels[:, None], 1)[:, 0]
        return cls(*(tensor.cpu().numpy() for tensor in (log_likelihoods, log_q.argmax(1), log_snr)))

    @classmethod
    def concatenate(cls, batches: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))


def compute_score(outcomes: Outcomes, labels: Integers, groups: Integers) -> Score:
    """Score `outcomes`, which cover the images of `labels` and `groups` in order, once for each channel draw."""
    log_likelihoods, predicted_labels, log_snr = outcomes
    draw_count, top_decile = len(log_snr) // len(labels), select_top_decile(log_snr)
    labels, groups = np.tile(labels, draw_count), np.tile(groups, draw_count)  # an image's draws are resampled together
    return Score(
        bits=estimate_leakage_bits(log_likelihoods, labels, groups),
        best_tenth_bits=estimate_leakage_bits(log_likelihoods[top_decile], labels[top_decile], groups[top_decile]),
        accuracy=estimate_mean((predicted_labels == labels).astype(float), groups),
        majority_accuracy=float(np.bincount(labels).max() / len(labels)),
        entropy_bits=compute_entropy_bits(labels),
        balanced_accuracy=compute_balanced_accuracy(predicted_labels, labels),
    )
