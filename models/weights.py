"""A network's weights as safetensors bytes. Loading them executes no code."""

from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from funnel.core.files import wrap_read_errors


def serialize_weights(network: nn.Module) -> bytes:
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in network.state_dict().items()}
    return safetensors.torch.save(tensors)


def load_weights(network: nn.Module, weights: bytes) -> None:
    network.load_state_dict(safetensors.torch.load(weights))


def import_weights(link_networks: nn.Module, path: Path) -> bytes:
    """Return the serialised weights of a link, from a user's safetensors file or PyTorch state dictionary.

    Its keys are those of a bundle's weights, or have the prefix `encoder.` or `decoder.` before a network's own.
    """
    with wrap_read_errors(path):
        is_safetensors = path.suffix.lower() == ".safetensors"
        tensors = safetensors.torch.load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
        keys = {key.replace(".network.", ".", 1): key for key in link_networks.state_dict()}
        link_networks.load_state_dict({keys.get(key, key): tensor for key, tensor in tensors.items()})
    return serialize_weights(link_networks)
