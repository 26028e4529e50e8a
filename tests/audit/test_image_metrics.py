import os
from unittest.mock import patch
from urllib.error import URLError

import pytest
import torch
import torchvision
from torchmetrics.functional.image import (
    learned_perceptual_image_patch_similarity,
    multiscale_structural_similarity_index_measure,
    universal_image_quality_index,
)

from funnel.core.errors import InputError
from funnel.models.device import CPU
from funnel.sweep.spec.loader import load_spec
from funnel.sweep.workflows.preflight import load_metrics


@pytest.fixture
def random_backbone(monkeypatch):
    weights = torchvision.models.alexnet().state_dict()
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", lambda *args, **options: weights)


@patch.dict(os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1")
def compute_lpips(decoded, image):
    return learned_perceptual_image_patch_similarity(
        *(x.expand(-1, 3, -1, -1) for x in (decoded, image)), normalize=True
    )


@pytest.mark.parametrize(
    ("kind", "side", "reference", "higher_is_better"),
    [
        ("lpips", 32, compute_lpips, False),
        ("ms_ssim", 176, lambda *pair: multiscale_structural_similarity_index_measure(*pair, data_range=1.0), True),
        ("torchmetrics.image:UniversalImageQualityIndex", 16, universal_image_quality_index, True),
    ],
)
def test_metric_has_a_value_for_each_image(random_backbone, kind, side, reference, higher_is_better):
    images, noise = torch.rand(2, 2, 1, side, side, generator=torch.Generator().manual_seed(0))
    decoded = images.lerp(noise, torch.tensor([0.1, 0.5]).view(2, 1, 1, 1))
    (metric,) = load_metrics(load_spec({"metrics": [kind]}), images.shape[1:], CPU).values()
    values = metric.compute(decoded, images)
    torch.testing.assert_close(values, torch.stack([reference(decoded[[i]], images[[i]]) for i in range(2)]))
    assert metric.higher_is_better == bool(values[0] > values[1]) == higher_is_better


@pytest.mark.parametrize("kind", ["ms_ssim", "lpips"])
def test_metric_is_rejected_if_the_images_are_too_small(random_backbone, kind):
    with pytest.raises(InputError, match=f"{kind} fails on images of 3 x 16 x 16"):
        load_metrics(load_spec({"metrics": [kind]}), (3, 16, 16), CPU)


def test_metric_is_rejected_if_its_weights_cannot_be_fetched(monkeypatch):
    def fail_download(*args, **options):
        raise URLError("no route")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", fail_download)
    with pytest.raises(InputError, match=r"the weights of lpips cannot be fetched: .*no route"):
        load_metrics(load_spec({"metrics": ["lpips"]}), (3, 32, 32), CPU)
