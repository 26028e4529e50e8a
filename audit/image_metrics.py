"""A spec's `metrics`: measures of Bob's images other than SSIM and PSNR, from torchmetrics."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from funnel.core.environment import override_environment
from funnel.core.imports import instantiate_class

if TYPE_CHECKING:
    from torchmetrics import Metric


class ImageMetric(NamedTuple):
    compute: Callable[[Tensor, Tensor], Tensor]  # from reconstructions and originals, `[B, C, H, W]`, to `[B]`
    higher_is_better: bool | None


def build_image_metrics(kinds: Mapping[str, str], device: torch.device) -> dict[str, ImageMetric]:
    """Return a metric for each of `kinds`, which are built-in names or classes, under the same keys."""
    return {name: _build_image_metric(kind, device) for name, kind in kinds.items()}


def _build_image_metric(kind: str, device: torch.device) -> ImageMetric:
    # These imports are slow, and training does not need them.
    from torchmetrics import Metric
    from torchmetrics.functional.image import multiscale_structural_similarity_index_measure as compute_ms_ssim
    from torchmetrics.image import LearnedPerceptualImagePatchSimilarity

    if kind == "ms_ssim":
        return ImageMetric(partial(compute_ms_ssim, data_range=1.0, reduction="none"), higher_is_better=True)
    if kind == "lpips":
        # The package torchmetrics includes LPIPS's linear layers, in a format that `weights_only` rejects.
        with override_environment({"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}), warnings.catch_warnings(action="ignore"):
            lpips = LearnedPerceptualImagePatchSimilarity(reduction="none", normalize=True).to(device)
        return ImageMetric(partial(_compute_lpips, lpips), higher_is_better=False)
    metric = instantiate_class(kind, Metric).to(device)  # type: ignore[type-abstract]

    def compute_each_image(decoded: Tensor, images: Tensor) -> Tensor:
        values = [metric(*pair).reshape(()) for pair in zip(decoded.split(1), images.split(1), strict=True)]
        metric.reset()
        return torch.stack(values)

    return ImageMetric(compute_each_image, metric.higher_is_better)


def _compute_lpips(lpips: "Metric", decoded: Tensor, images: Tensor) -> Tensor:
    distances: Tensor = lpips(decoded.expand(-1, 3, -1, -1), images.expand(-1, 3, -1, -1))
    lpips.reset()
    return distances.reshape(len(images))
