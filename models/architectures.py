"""The built-in encoders and decoders. They map between an image and a grid with a quarter of its height and width.

`deepjscc` has the layer sizes of Bourtsoulatze et al. (2019), because the two papers on secure Deep-JSCC give none.
"""

import warnings

from torch import Tensor, nn
from torch.nn import functional as F

from funnel.models.cpu_kernels import Conv, TransposedConv
from funnel.models.layers import PATCH_SIZE, GlobalFiLM, PReLU, Residual, Shape, compute_grid_shape, reshape_to_grid
from funnel.models.settings import ModelSettings

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # from CompressAI's video models
    from compressai.layers import GDN


def _build_residual_blocks(width: int) -> list[nn.Module]:
    """The decoder uses the forward GDN too: the inverse squares its input, and diverges at high learning rates."""
    blocks = [Residual(Conv(width, width, 3), GDN(width), Conv(width, width, 3)) for _ in range(2)]
    return [GlobalFiLM(width), *blocks, GlobalFiLM(width)]


def _build_encoder_layers(model: ModelSettings, image_channels: int, feature_channels: int) -> list[nn.Module]:
    width = model.width
    if model.architecture == "residual":
        width = max(width, min(feature_channels, image_channels * PATCH_SIZE**2))
        patch_embedding = nn.Conv2d(image_channels, width, PATCH_SIZE, PATCH_SIZE)
        return [patch_embedding, *_build_residual_blocks(width), nn.Conv2d(width, feature_channels, 1)]
    layers: list[nn.Module] = []
    for in_channels, kernel_size, stride in [(image_channels, 9, 2), (width, 5, 2), (width, 5, 1), (width, 5, 1)]:
        layers += [Conv(in_channels, width, kernel_size, stride), GDN(width), PReLU()]
    return [*layers, Conv(width, feature_channels, 5)]


def _build_decoder_layers(model: ModelSettings, image_channels: int, feature_channels: int) -> list[nn.Module]:
    width = model.width
    if model.architecture == "residual":
        width = max(width, min(feature_channels, image_channels * PATCH_SIZE**2))
        patch_projection = [nn.Conv2d(width, image_channels * PATCH_SIZE**2, 1), nn.PixelShuffle(PATCH_SIZE)]
        return [nn.Conv2d(feature_channels, width, 1), *_build_residual_blocks(width), *patch_projection]
    layers: list[nn.Module] = []
    for in_channels, stride in [(feature_channels, 1), (width, 1), (width, 1), (width, 2)]:
        layers += [TransposedConv(in_channels, width, 5, stride), GDN(width, inverse=True), PReLU()]
    return [*layers, TransposedConv(width, image_channels, 9, 2), nn.Sigmoid()]


class GridEncoder(nn.Module):
    """Maps images to `[B, streams, values]`."""

    def __init__(self, image_shape: Shape, stream_count: int, value_count: int, model: ModelSettings):
        super().__init__()
        self.stream_count, self.value_count = stream_count, value_count
        self.padding = (0, -image_shape[2] % PATCH_SIZE, 0, -image_shape[1] % PATCH_SIZE)
        feature_channels = stream_count * compute_grid_shape(image_shape, value_count)[0]
        self.layers = nn.Sequential(*_build_encoder_layers(model, image_shape[0], feature_channels))

    def forward(self, images: Tensor) -> Tensor:
        if any(self.padding):
            images = F.pad(images, self.padding, mode="replicate")
        features: Tensor = self.layers(2 * images - 1)
        return features.reshape(features.shape[0], self.stream_count, -1)[..., : self.value_count]


class GridDecoder(nn.Module):
    """Maps `[B, values]` to images."""

    def __init__(self, image_shape: Shape, value_count: int, model: ModelSettings):
        super().__init__()
        self.image_shape, self.grid_shape = image_shape, compute_grid_shape(image_shape, value_count)
        self.layers = nn.Sequential(*_build_decoder_layers(model, image_shape[0], self.grid_shape[0]))
        self.is_zero_centered = model.architecture == "residual"

    def forward(self, values: Tensor) -> Tensor:
        images: Tensor = self.layers(reshape_to_grid(values[:, None], self.grid_shape))
        images = images[:, :, : self.image_shape[1], : self.image_shape[2]].contiguous().float()
        return 0.5 + images / 4 if self.is_zero_centered else images
