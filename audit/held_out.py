"""Transmits the images on which attackers are validated and scored. Their channel draws depend only on a seed."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from funnel.audit.eavesdropper import EavesdropperChannel, Observation, observe_mixture
from funnel.audit.settings import MIN_RECEPTIONS, count_channel_draws
from funnel.core.seeding import create_generator
from funnel.data.dataset import Split
from funnel.training.data_loader import BatchLoader

MAX_CACHED_VALUES_PER_RECEPTION = 2**14  # at most 256 MB for a validation set

type Observer = Callable[[Tensor, torch.Generator], list[Observation]]


class ObservedBatch(NamedTuple):
    observations: list[Observation]
    labels: Tensor  # [B, secrets]


def iterate_observations(split: Split, observe: Observer, seed: int, device: torch.device) -> Iterator[ObservedBatch]:
    """Yield the images of `split` in order, once for each channel draw."""
    loader, generator = BatchLoader(split, device), create_generator(seed, device)
    for _ in range(count_channel_draws(len(split))):
        for images, labels in loader.iterate_in_order():
            yield ObservedBatch(observe(images, generator), labels)


class ValidationSet:
    """Part of the `calibration` split, as a mixture of `eavesdroppers` observes it. All attackers share it."""

    def __init__(self, calibration: Split, eavesdroppers: Sequence[EavesdropperChannel], seed: int):
        self.split, self._eavesdroppers, self._seed = calibration.take_first(MIN_RECEPTIONS), eavesdroppers, seed
        value_count = calibration.images[0].size + 2 * math.prod(eavesdroppers[0].stream_shape)
        self._is_cacheable = value_count <= MAX_CACHED_VALUES_PER_RECEPTION
        self._cached_batches: list[ObservedBatch] = []

    def get_batches(self) -> Iterable[ObservedBatch]:
        if self._is_cacheable and not self._cached_batches:
            self._cached_batches = list(self._iterate_batches())
        return self._cached_batches or self._iterate_batches()

    def _iterate_batches(self) -> Iterator[ObservedBatch]:
        rotation = deque(self._eavesdroppers)

        def observe(images: Tensor, generator: torch.Generator) -> list[Observation]:
            rotation.rotate()  # a batch of large images may be too small to include every eavesdropper
            return [observe_mixture(rotation, images, generator)]

        return iterate_observations(self.split, observe, self._seed, rotation[0].device)
