"""Measures the quality of Bob's images, on a split or on photographs of any size."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from funnel.audit.estimators import Integers, estimate_fifth_percentile, estimate_mean
from funnel.audit.image_metrics import ImageMetric
from funnel.audit.results import Quality
from funnel.audit.settings import MAX_SCORED_IMAGES, count_channel_draws
from funnel.channels.fading import Fading
from funnel.channels.ops import apply_channel, compute_noise_variance
from funnel.channels.settings import ChannelSettings
from funnel.core.errors import FunnelError
from funnel.core.seeding import create_generator
from funnel.data.dataset import Dataset, Split
from funnel.models.device import CPU
from funnel.models.link import Link
from funnel.models.metrics import compute_psnr, compute_ssim
from funnel.training.data_loader import BatchLoader

PHOTOGRAPH_DRAWS = 16
TILE_BATCH_SIZE = 512


class QualityEvaluator:
    """Transmits images to Bob. Every link gets the same channel draws, so differences between links are not noise."""

    def __init__(
        self,
        link: Link,
        channel: ChannelSettings,
        snr_db: float,
        device: torch.device,
        metrics: Mapping[str, ImageMetric] | None = None,
    ):
        self.link, self.noise_variance = replace(link, bob_snr_db=snr_db), compute_noise_variance(snr_db)
        self.device, self.metrics = device, metrics or {}
        self.fading = Fading(channel, link.antenna_count, device, held_out=True)
        self.generator = create_generator(0, device)

    @torch.no_grad()
    def reconstruct_images(self, images: Tensor, gains: Tensor | None = None) -> Tensor:
        """Return Bob's reconstructions of `images`, each through a new channel unless `gains` are given."""
        generator = self.generator
        gains = self.fading.sample_gains(len(images), 1, generator) if gains is None else gains
        codewords = self.link.encode_and_validate(images, self.link.estimate_bob_gains(gains, generator), generator)
        received = apply_channel(codewords, gains, self.noise_variance, generator)
        return self.link.decode(received[:, 0], gains[:, 0]).clamp(0, 1)

    def reconstruct_photograph(self, photograph: Tensor) -> Tensor:
        """Return Bob's reconstruction of `photograph`, `[C, H, W]`, which is sent as tiles under one fading draw."""
        tile_size, (height, width) = self.link.image_shape[1:], photograph.shape[1:]
        padded = F.pad(photograph[None], (0, -width % tile_size[1], 0, -height % tile_size[0]), mode="replicate")
        tiles = F.unfold(padded, tile_size, stride=tile_size)[0].T.reshape(-1, *self.link.image_shape)
        gains = self.fading.sample_gains(1, 1, self.generator)
        decoded_tiles = [
            self.reconstruct_images(batch, gains.expand(len(batch), -1, -1, -1))
            for batch in tiles.split(TILE_BATCH_SIZE)
        ]
        decoded = F.fold(torch.cat(decoded_tiles).flatten(1).T, padded.shape[2:], tile_size, stride=tile_size)
        return decoded[:, :height, :width]

    def evaluate_split(self, split: Split) -> Quality:
        split = split.take_first(MAX_SCORED_IMAGES)
        draw_count, loader = count_channel_draws(len(split)), BatchLoader(split, self.device)
        metrics = [
            self._compute_metrics(self.reconstruct_images(images), images)
            for _ in range(draw_count)
            for images, _ in loader.iterate_in_order()
        ]
        return self._summarize_metrics(metrics, np.tile(split.groups, draw_count))

    def evaluate_photographs(self, photographs: Iterable[Tensor]) -> Quality:
        """Return the quality of `photographs`, each uint8 `[C, H, W]`, over `PHOTOGRAPH_DRAWS` channels."""
        metrics = []
        for pixels in photographs:
            photograph = pixels.to(self.device) / 255
            for _ in range(PHOTOGRAPH_DRAWS):
                metrics.append(self._compute_metrics(self.reconstruct_photograph(photograph)[None], photograph[None]))
        return self._summarize_metrics(metrics, np.arange(len(metrics)) // PHOTOGRAPH_DRAWS)

    @torch.no_grad()
    def _compute_metrics(self, decoded: Tensor, images: Tensor) -> Tensor:
        functions = compute_ssim, compute_psnr, *(metric.compute for metric in self.metrics.values())
        return torch.stack([compute(decoded, images).reshape(len(images)) for compute in functions]).cpu()

    def _summarize_metrics(self, batches: list[Tensor], groups: Integers) -> Quality:
        ssim, psnr, *others = torch.cat(batches, 1).double().numpy()
        metrics = {name: estimate_mean(values, groups) for name, values in zip(self.metrics, others, strict=True)}
        if invalid_names := [name for name, estimate in metrics.items() if not math.isfinite(estimate.value)]:
            raise FunnelError(f"the metric {invalid_names[0]} is NaN or infinite for some of Bob's images")
        return Quality(
            estimate_mean(ssim, groups), estimate_fifth_percentile(ssim, groups), estimate_mean(psnr, groups), metrics
        )


@torch.no_grad()
def score_mean_image(dataset: Dataset, compute_metric: Callable[[Tensor, Tensor], Tensor] = compute_ssim) -> float:
    """Return the metric of the mean training image on the test split, which is Bob's if Alice sends nothing."""
    train = BatchLoader(dataset.train.take_first(MAX_SCORED_IMAGES), CPU)
    mean_image = torch.stack([images.sum(0) for images, _ in train.iterate_in_order()]).sum(0) / len(train)
    test_batches = BatchLoader(dataset.test.take_first(2000), CPU).iterate_in_order()
    values = [compute_metric(mean_image.expand_as(images), images).reshape(-1) for images, _ in test_batches]
    return float(torch.cat(values).mean())
