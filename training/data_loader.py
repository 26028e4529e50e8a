"""Loads batches of a split onto the device."""

from collections.abc import Iterator
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from funnel.data.dataset import Split
from funnel.models.device import CPU

type Batch = tuple[Tensor, Tensor]  # images `[B, C, H, W]` in [0, 1], and class indices `[B, secrets]`

MAX_DEVICE_BYTES = 2**30  # several processes can share a GPU, so a larger split is read from its memory map

# The loaders of one process share each copy, which is freed with the last of them.
_device_copies: WeakValueDictionary[tuple[object, ...], Tensor] = WeakValueDictionary()


def count_inference_images(values_per_image: int, device: torch.device) -> int:
    """Return the number of images that fits a CPU's cache, or saturates a GPU, in a frozen network."""
    return max(1, (2**19 if device.type == "cpu" else 2**23) // values_per_image)


def _copy_to_device(images: NDArray[np.uint8], device: torch.device) -> Tensor:
    """Return `images` on `device`. A loader that holds the copy also holds `images`, so their address is unique."""
    key = images.ctypes.data, images.shape, device
    if (copy := _device_copies.get(key)) is None:
        copy = _device_copies[key] = torch.tensor(images, device=device)
    return copy


class BatchLoader:
    def __init__(self, split: Split, device: torch.device):
        self.split, self.device = split, device
        is_on_device = device.type != "cpu" and split.images.nbytes <= MAX_DEVICE_BYTES
        self.device_images = _copy_to_device(split.images, device) if is_on_device else None
        self.labels = torch.tensor(split.labels, device=device)
        self.index_device = device if is_on_device else CPU

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def inference_batch_size(self) -> int:
        return count_inference_images(int(self.split.images[0].size), self.device)

    def load_batch(self, indices: Tensor) -> Batch:
        if self.device_images is None:
            images = torch.from_numpy(self.split.images[indices.numpy()]).to(self.device, non_blocking=True)
        else:
            images = self.device_images[indices]
        return images / 255, self.labels[indices.to(self.device, non_blocking=True)]

    def iterate_in_order(self) -> Iterator[Batch]:
        """Yield each image once, in batches of `inference_batch_size`."""
        indices = torch.arange(len(self), device=self.index_device)
        return map(self.load_batch, indices.split(self.inference_batch_size))

    def iterate_shuffled(self, batch_size: int, seed: int, start_index: int = 0) -> Iterator[Batch]:
        """Yield batches without end, from the one at `start_index`. A batch depends only on `seed` and its index."""
        batch_size = min(batch_size, len(self))
        batches_per_epoch = len(self) // batch_size
        epoch, skipped_count = divmod(start_index, batches_per_epoch)
        while True:
            order = np.random.default_rng([seed, epoch]).permutation(len(self))[: batches_per_epoch * batch_size]
            batch_indices = torch.from_numpy(order).to(self.index_device).view(-1, batch_size)
            yield from map(self.load_batch, batch_indices[skipped_count:])
            epoch, skipped_count = epoch + 1, 0
