"""Builds the attackers of `registry.py`. Each is a network from an `Observation` to logits."""

import copy
from dataclasses import dataclass, replace
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from funnel.audit.eavesdropper import Observation
from funnel.audit.registry import LONG_FINE_TUNING, OptimizerConfig
from funnel.audit.settings import AttackerSettings
from funnel.core.imports import instantiate_class
from funnel.models.attackers import Classifier, ConvNet, DenseNetwork, PretrainedClassifier, Reconstructor, ResNet18
from funnel.models.layers import Shape, move_channels_last

TRANSFORMER_LEARNING_RATE = 5e-5  # at a convolutional network's rate, a transformer loses its pretrained features


class SymbolAttacker(nn.Module):
    """Classifies the equalised symbols."""

    def __init__(self, network: nn.Module):
        super().__init__()
        self.network = network

    def forward(self, observation: Observation) -> Tensor:
        logits: Tensor = self.network(observation.streams, observation.log_snr)
        return logits


class ImageAttacker(nn.Module):
    """Classifies the output of `reconstructor` or, without one, of Bob's decoder."""

    def __init__(self, classifier: nn.Module, reconstructor: Reconstructor | None = None):
        super().__init__()
        self.classifier, self.reconstructor = classifier, reconstructor

    def forward(self, observation: Observation) -> Tensor:
        return self.classify(self.reconstructor(*observation) if self.reconstructor else observation.decoded_images)

    def classify(self, images: Tensor) -> Tensor:
        logits: Tensor = self.classifier(images)
        return logits


class DeepImageAttacker(ImageAttacker):
    """An image attacker that a long budget keeps improving: it is deeper, and also classifies each mirror image."""

    def __init__(self, classifier: Classifier, reconstructor: Reconstructor | None = None):
        super().__init__(classifier, reconstructor)
        classifier.deepen()
        if reconstructor:
            reconstructor.deepen()

    def classify(self, images: Tensor) -> Tensor:
        if self.training:
            logits: Tensor = self.classifier(images, mirrored_count=len(images) // 2)
        else:
            logits = (self.classifier(images) + self.classifier(images, mirrored_count=len(images))) / 2
        return logits


@dataclass(frozen=True, kw_only=True)
class AttackerContext:
    """The dimensions of an attack on one secret, and the trained networks that an attacker may start from."""

    image_shape: Shape
    stream_count: int
    symbol_count: int
    classifier: Classifier
    reconstructor: Reconstructor | None
    is_confirmation: bool
    device: torch.device

    @property
    def dimensions(self) -> tuple[int, int, int]:
        """The numbers of streams, symbols and classes."""
        return self.stream_count, self.symbol_count, self.classifier.class_count


def build_attacker(settings: AttackerSettings, context: AttackerContext) -> tuple[nn.Module, OptimizerConfig]:
    """Return a new attacker on `context.device`, and the configuration of its optimisers."""
    attacker, optimizer = resolve_name(settings.traits.entry_point)(settings, context), settings.traits.optimizer
    if any(isinstance(module, PretrainedClassifier) and module.is_transformer for module in attacker.modules()):
        optimizer = replace(optimizer, adam_lr=TRANSFORMER_LEARNING_RATE)
    if isinstance(attacker, DeepImageAttacker):
        optimizer = LONG_FINE_TUNING
    return attacker, optimizer


def build_dense(settings: AttackerSettings, context: AttackerContext) -> nn.Module:
    return SymbolAttacker(DenseNetwork(*context.dimensions)).to(context.device)


def build_convnet(settings: AttackerSettings, context: AttackerContext) -> nn.Module:
    return move_channels_last(SymbolAttacker(ConvNet(context.image_shape, *context.dimensions)), context.device)


def build_resnet18(settings: AttackerSettings, context: AttackerContext) -> nn.Module:
    return move_channels_last(SymbolAttacker(ResNet18(context.image_shape, *context.dimensions)), context.device)


def build_decoder(settings: AttackerSettings, context: AttackerContext) -> nn.Module:
    return build_reconstructor(settings, replace(context, reconstructor=None))


def build_reconstructor(settings: AttackerSettings, context: AttackerContext) -> nn.Module:
    networks = copy.deepcopy((context.classifier, context.reconstructor))
    attacker = DeepImageAttacker(*networks) if context.is_confirmation else ImageAttacker(*networks)
    return move_channels_last(attacker, context.device)


def build_pretrained(settings: AttackerSettings, context: AttackerContext) -> nn.Module:
    classifier = PretrainedClassifier(str(settings.model), context.image_shape, context.classifier.class_count)
    return ImageAttacker(classifier, copy.deepcopy(context.reconstructor)).to(context.device)


def build_custom(settings: AttackerSettings, context: AttackerContext) -> nn.Module:
    return SymbolAttacker(instantiate_class(settings.kind, nn.Module, *context.dimensions, **settings.args)).to(
        context.device
    )
