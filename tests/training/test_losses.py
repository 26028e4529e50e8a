import math

import pytest
import torch

from funnel.training.losses import HSIC_SCALE, AlcLoss, HsicLoss, NegativeCrossEntropyLoss, PrivacyBatch

BATCH = PrivacyBatch(
    images=None,
    labels=torch.tensor([0, 0]),
    class_prior=torch.full((2,), 0.5),
    codewords=None,
    log_probs=torch.tensor([[[0.8, 0.2]], [[0.1, 0.9]]]).log(),
)


def test_alc_loss_matches_the_closed_form():
    assert AlcLoss()(BATCH).item() == pytest.approx(-math.log(0.8 * 0.2 * 0.1 * 0.9) / 4)


def test_negative_ce_loss_clamps_the_likelihood_at_the_class_prior():
    assert NegativeCrossEntropyLoss()(BATCH).item() == pytest.approx(math.log(0.8 * 0.5) / 2)


def test_hsic_loss_matches_the_unbiased_estimator_of_song_et_al():
    generator, size = torch.Generator().manual_seed(0), 12
    labels = torch.arange(size) % 3
    codewords = torch.randn(size, 2, 5, 2, generator=generator) + labels.view(-1, 1, 1, 1)
    distances = torch.cdist(*[codewords.flatten(1)] * 2).square()
    a = (-2 * distances / distances.mean()).exp().fill_diagonal_(0)
    b = (labels == labels[:, None]).float().fill_diagonal_(0)
    total = (a @ b).trace() + a.sum() * b.sum() / (size - 1) / (size - 2) - 2 * (a @ b).sum() / (size - 2)
    loss = HsicLoss()(BATCH._replace(labels=labels, codewords=codewords))
    assert loss.item() == pytest.approx(HSIC_SCALE * total.item() / size**2, rel=1e-3)
