"""The audit's networks. Those on symbols take `streams`, `[B, streams, symbols, 2]`, and `log_snr`, `[B]`."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from funnel.core.errors import InputError
from funnel.models.cpu_kernels import Conv
from funnel.models.layers import PATCH_SIZE, Residual, Shape, compute_grid_shape, reshape_to_grid, zero_parameters

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, pool: bool = False
) -> nn.Sequential:
    return nn.Sequential(
        Conv(in_channels, out_channels, kernel_size, stride, bias=False),
        nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity(),
        nn.BatchNorm2d(out_channels, momentum=0.3),
        nn.ReLU(inplace=True),
    )


def _build_residual_block(width: int) -> Residual:
    return Residual(_build_conv_block(width, width), nn.Identity())


def _append_identity_block(conv_block: nn.Module) -> None:
    """Append a residual block of two convolutions to `conv_block`. Its output and its weights' keys do not change."""
    assert isinstance(conv_block, nn.Sequential)
    width = conv_block[0].out_channels
    assert isinstance(width, int)
    last_layers = Conv(width, width, 3, bias=False), nn.BatchNorm2d(width, momentum=0.3)
    conv_block.append(Residual(_build_conv_block(width, width), *last_layers))


class Classifier(nn.Module):
    """Maps images to logits.

    It has a second head for mirrored images, so that mirroring is a valid augmentation even for a secret that
    distinguishes left from right.
    """

    def __init__(self, image_shape: Shape, class_count: int):
        super().__init__()
        self.class_count = class_count
        downsampling_count = max(0, math.ceil(math.log2(min(image_shape[1:]) / 32)))
        self.features = nn.Sequential(
            _build_conv_block(image_shape[0], 32, kernel_size=4, stride=2),
            *[_build_conv_block(32, 32, stride=2) for _ in range(downsampling_count)],
            _build_conv_block(32, 64, pool=True),
            _build_residual_block(64),
            _build_conv_block(64, 128, pool=True),
            _build_residual_block(128),
            _build_conv_block(128, 256),
            nn.AdaptiveAvgPool2d(2),
            nn.Flatten(),
        )
        self.heads = nn.Linear(4 * 256, 2 * class_count)

    def deepen(self) -> None:
        """Add blocks that more than double the network's capacity, and that start as the identity."""
        for index in (-7, -5, -3):
            _append_identity_block(self.features[index])

    def forward(self, images: Tensor, mirrored_count: int = 0) -> Tensor:
        """Classify `images`, after mirroring the first `mirrored_count` of them."""
        if mirrored_count:
            images = torch.cat([images[:mirrored_count].flip(3), images[mirrored_count:]])
        features = self.features((4 * images - 2).contiguous(memory_format=torch.channels_last))
        logits, mirrored_logits = self.heads(features / 4).chunk(2, 1)
        return torch.cat([mirrored_logits[:mirrored_count], logits[mirrored_count:]])


class SymbolEmbedding(nn.Module):
    """Arranges the streams on the image's grid, as Deep-JSCC encoders do, and adds an embedding of the SNR."""

    def __init__(self, image_shape: Shape, stream_count: int, symbol_count: int, width: int):
        super().__init__()
        self.grid_shape = compute_grid_shape(image_shape, 2 * symbol_count)
        self.projection = nn.Conv2d(stream_count * self.grid_shape[0], width, 1)
        self.snr_embedding = nn.Linear(1, width)

    def forward(self, streams: Tensor, log_snr: Tensor) -> Tensor:
        features: Tensor = self.projection(reshape_to_grid(streams.flatten(2), self.grid_shape))
        offset: Tensor = self.snr_embedding(log_snr[:, None] - 1)
        return features + offset[..., None, None] / 4


class DenseNetwork(nn.Module):
    """Classifies from the symbols, the energy of each and the total energy. It assumes no order of the symbols."""

    def __init__(self, stream_count: int, symbol_count: int, class_count: int):
        super().__init__()
        self.value_embedding = nn.Linear(2 * stream_count * symbol_count, 128)
        self.energy_embedding = nn.Linear(symbol_count, 128)
        statistic_count = 2 * stream_count + 2
        self.statistic_embedding = nn.Sequential(
            nn.BatchNorm1d(statistic_count, momentum=0.3), nn.Linear(statistic_count, 128)
        )
        self.layers = nn.Sequential(
            nn.BatchNorm1d(128, momentum=0.3), nn.GELU(), nn.Linear(128, 128), nn.GELU(), nn.Linear(128, class_count)
        )

    def forward(self, streams: Tensor, log_snr: Tensor) -> Tensor:
        squares = streams.square()
        energies = squares.sum(1) @ squares.new_ones(2)
        mean_energy = energies.float().mean(1, keepdim=True)
        statistics = torch.cat([squares.mean(2).flatten(1), (mean_energy + 1e-6).log(), log_snr[:, None]], 1)
        logits: Tensor = self.layers(
            self.value_embedding(streams.flatten(1))
            + self.energy_embedding(energies - mean_energy)
            + self.statistic_embedding(statistics)
        )
        return logits


class ConvNet(nn.Module):
    """Classifies the symbols with a small convolutional network."""

    def __init__(self, image_shape: Shape, stream_count: int, symbol_count: int, class_count: int):
        super().__init__()
        self.embedding = SymbolEmbedding(image_shape, stream_count, symbol_count, 64)
        self.layers = self.build_layers(class_count)

    def build_layers(self, class_count: int) -> nn.Module:
        blocks = [_build_conv_block(64, 64), _build_conv_block(64, 128, pool=True), _build_residual_block(128)]
        return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(512, class_count))

    def forward(self, streams: Tensor, log_snr: Tensor) -> Tensor:
        logits: Tensor = self.layers(self.embedding(streams, log_snr))
        return logits


class ResNet18(ConvNet):
    """Classifies the symbols with a ResNet-18 whose stem does not downsample."""

    def build_layers(self, class_count: int) -> nn.Module:
        from torchvision.models import resnet18

        resnet: nn.Module = (network := resnet18(num_classes=class_count))
        network.conv1, network.maxpool = nn.Conv2d(64, 64, 3, 1, 1, bias=False), nn.Identity()
        # No stage may reduce a side to 1: there, oneDNN's strided bfloat16 gradients are uninitialised memory.
        for depth, stage in enumerate([network.layer2, network.layer3, network.layer4], 1):
            if min(self.embedding.grid_shape[1:]) <= 2**depth:
                stage[0].conv1.stride = stage[0].downsample[0].stride = (1, 1)
        return resnet


class Reconstructor(nn.Module):
    """Eve's own decoder. From the symbols, it learns a correction to the output of Bob's decoder."""

    def __init__(self, image_shape: Shape, stream_count: int, symbol_count: int):
        super().__init__()
        self.symbol_embedding = SymbolEmbedding(image_shape, stream_count, symbol_count, 64)
        self.patch_embedding = nn.Conv2d(image_shape[0], 64, PATCH_SIZE, PATCH_SIZE)
        self.layers = nn.Sequential(
            Residual(_build_conv_block(64, 64), nn.Conv2d(64, 64, 1)),
            Residual(_build_conv_block(64, 64), nn.Conv2d(64, 64, 1)),
            zero_parameters(nn.Conv2d(64, image_shape[0] * PATCH_SIZE**2, 1)),
            nn.PixelShuffle(PATCH_SIZE),
        )

    def deepen(self) -> None:
        """Add a block that starts as the identity."""
        _append_identity_block(self.layers.get_submodule("0.0"))

    def forward(self, streams: Tensor, log_snr: Tensor, decoded_images: Tensor) -> Tensor:
        height, width = decoded_images.shape[2:]
        padded = F.pad(4 * decoded_images - 2, (0, -width % PATCH_SIZE, 0, -height % PATCH_SIZE))
        correction: Tensor = self.layers(self.symbol_embedding(streams, log_snr) + self.patch_embedding(padded))
        return decoded_images + correction[:, :, :height, :width].contiguous() / 4


class PretrainedClassifier(nn.Module):
    """Classifies images with a convolutional network or a transformer from Hugging Face, and a new head."""

    def __init__(self, model_name: str, image_shape: Shape, class_count: int):
        super().__init__()
        try:
            import transformers

            transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
            transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
            self.backbone = transformers.AutoModel.from_pretrained(model_name, trust_remote_code=False).train()
        except ImportError as error:
            raise InputError("a pretrained attacker needs the extra 'pretrained', which is not installed") from error
        except (OSError, ValueError) as error:
            raise InputError(f"the pretrained model {model_name} cannot be loaded: {error}") from error
        self.is_transformer = hasattr(self.backbone.config, "patch_size")
        patch_size = getattr(self.backbone.config, "patch_size", 8)
        self.input_size = [min(224, patch_size * max(8, math.ceil(side / patch_size))) for side in image_shape[1:]]
        self.backbone_options = {"interpolate_pos_encoding": True} if self.backbone.config.model_type == "vit" else {}
        self.mean = nn.Buffer(torch.tensor(IMAGENET_MEAN).view(3, 1, 1))
        self.std = nn.Buffer(torch.tensor(IMAGENET_STD).view(3, 1, 1))
        self.head = nn.Linear(self.extract_features(torch.zeros(2, *image_shape)).shape[1], class_count)

    def extract_features(self, images: Tensor) -> Tensor:
        images = (F.interpolate(images, self.input_size, mode="bilinear") - self.mean) / self.std
        features: Tensor = self.backbone(pixel_values=images, **self.backbone_options).pooler_output
        return features.flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.extract_features(images))
        return logits
