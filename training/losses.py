"""Privacy losses. Each is a module that maps a `PrivacyBatch` to a scalar, which the link minimises."""

from typing import NamedTuple, Protocol, cast

import torch
from torch import Tensor, nn

from funnel.core.custom import CustomClass
from funnel.core.imports import instantiate_class

HSIC_SCALE = 300  # so that the useful values of w are those of the other losses


class PrivacyBatch(NamedTuple):
    """What the loss of one secret sees. Its field names are public."""

    images: Tensor  # [B, C, H, W]
    labels: Tensor  # [B]
    class_prior: Tensor  # [classes]
    codewords: Tensor  # [B, antennas, symbols, 2]
    log_probs: Tensor  # the adversaries' log-softmax, [B, eves, classes]; there are no Eves unless `uses_adversary`


class PrivacyLoss(Protocol):
    """A module whose constructor takes the spec's `args`. With `uses_adversary = False`, no adversary is trained."""

    def forward(self, batch: PrivacyBatch, /) -> Tensor:
        """Return a scalar, which is multiplied by w."""


def get_log_likelihood(log_q: Tensor, labels: Tensor) -> Tensor:
    """Return log q(true label), `[B, eves]`."""
    return log_q.take_along_dim(labels[:, None, None], 2)[..., 0]


class AlcLoss(nn.Module):
    """The cross-entropy of q from the class prior. For balanced classes, that is the papers' uniform target."""

    def forward(self, batch: PrivacyBatch) -> Tensor:
        return -(batch.class_prior * batch.log_probs).sum(2).mean()


class NegativeCrossEntropyLoss(nn.Module):
    """The log-likelihood of the labels, clamped at that of the class prior so that the loss is bounded below."""

    def forward(self, batch: PrivacyBatch) -> Tensor:
        floor = batch.class_prior[batch.labels, None].log()
        return get_log_likelihood(batch.log_probs, batch.labels).clamp(min=floor).mean()


class HsicLoss(nn.Module):
    """The Hilbert-Schmidt independence criterion (Gretton et al., 2005) between the codewords and the secret.

    It is the mean Gaussian kernel of the pairs of a batch that share a class, relative to that of all pairs.
    """

    uses_adversary = False

    def forward(self, batch: PrivacyBatch) -> Tensor:
        vectors = (batch.codewords - batch.codewords.mean(0)).flatten(1)
        gram = vectors @ vectors.T
        distances = gram.diag() + gram.diag()[:, None] - 2 * gram
        kernel = (-2 * distances / (distances.mean() + 1e-12)).exp()
        is_same_class = (batch.labels == batch.labels[:, None]).float()
        return HSIC_SCALE * (_center_pairs(kernel) * _center_pairs(is_same_class)).mean()


def _center_pairs(kernel: Tensor) -> Tensor:
    """Return the U-centred matrix of Székely and Rizzo (2014), whose inner products have no bias."""
    size = max(len(kernel), 3)
    off_diagonal = 1 - torch.eye(len(kernel), device=kernel.device)
    sums = (kernel * off_diagonal).sum(0) / (size - 2)
    return (kernel - sums - sums[:, None] + sums.sum() / (size - 1)) * off_diagonal


BUILT_IN_LOSSES: dict[str, type[PrivacyLoss]] = {
    "alc": AlcLoss,
    "negative_ce": NegativeCrossEntropyLoss,
    "hsic": HsicLoss,
}


def build_privacy_loss(settings: str | CustomClass) -> nn.Module:
    if isinstance(settings, CustomClass):
        return instantiate_class(settings.kind, nn.Module, **settings.args)
    if settings in BUILT_IN_LOSSES:
        return cast(nn.Module, BUILT_IN_LOSSES[settings]())
    return instantiate_class(settings, nn.Module)
