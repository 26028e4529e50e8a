"""A link: Alice's encoder and Bob's decoder, with the same interface as a bundle's programs."""

import inspect
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from funnel.channels.ops import sample_normal
from funnel.channels.schemes import Scheme, build_scheme
from funnel.channels.settings import LinkSettings
from funnel.core.errors import InputError
from funnel.core.imports import instantiate_class
from funnel.core.seeding import isolate_global_rng
from funnel.models.layers import Shape, move_channels_last
from funnel.models.settings import ModelSettings
from funnel.models.weights import load_weights

ENCODER_INPUTS = ("images", "bob_gains", "noise", "snr_db")
DECODER_INPUTS = ("received", "bob_gains", "snr_db")
MAX_CODEWORD_POWER = 1.001  # the power limit, with a tolerance for rounding


def _list_snr_input(network: nn.Module) -> tuple[str, ...]:
    return ("snr_db",) if "snr_db" in inspect.signature(network.forward).parameters else ()


class Encoder(nn.Module):
    """Maps the inputs in `input_names` to codewords `[B, antennas, symbols, 2]`."""

    def __init__(self, network: nn.Module, scheme: Scheme):
        super().__init__()
        self.network, self.scheme = network, scheme
        self.input_names = scheme.encoder_inputs + _list_snr_input(network)
        self.auxiliary_loss: Tensor | None = None  # of the latest batch in training, if the network returns one

    def forward(self, images: Tensor, *side_inputs: Tensor) -> Tensor:
        inputs = dict(zip(self.input_names[1:], side_inputs, strict=True))
        values = self.network(images, snr_db=inputs.pop("snr_db")) if "snr_db" in inputs else self.network(images)
        if isinstance(values, tuple):
            values, auxiliary_loss = values
            if self.training:
                self.auxiliary_loss = auxiliary_loss
        streams = values.float().reshape(images.shape[0], self.scheme.stream_count, self.scheme.payload_length, 2)
        return self.scheme.transmit(streams, *inputs.values())


class Decoder(nn.Module):
    """Maps Bob's received signal, `[B, symbols, 2]`, and the other inputs in `input_names` to images."""

    def __init__(self, network: nn.Module, scheme: Scheme):
        super().__init__()
        self.network, self.scheme = network, scheme
        gains_input = ("bob_gains",) if scheme.settings.bob_knows_channel else ()
        self.input_names = ("received", *gains_input, *_list_snr_input(network))

    def forward(self, received: Tensor, *side_inputs: Tensor) -> Tensor:
        inputs = dict(zip(self.input_names[1:], side_inputs, strict=True))
        gains = inputs.pop("bob_gains", None)
        values = self.scheme.equalize(received) if gains is None else self.scheme.equalize_with_gains(received, gains)
        images: Tensor = self.network(values.flatten(1), **inputs).float()
        return images if self.training else images.clamp(0, 1)


@dataclass(frozen=True, kw_only=True)
class Link:
    """An encoder and a decoder, which are either Funnel's modules or programs from a bundle."""

    encoder: nn.Module
    decoder: nn.Module
    image_shape: Shape
    antenna_count: int
    symbol_count: int
    encoder_inputs: tuple[str, ...] = ("images",)  # a selection of ENCODER_INPUTS, in the encoder's order
    decoder_inputs: tuple[str, ...] = ("received",)  # likewise of DECODER_INPUTS
    estimate_error_db: float = -30.0
    bob_snr_db: float = 20.0  # the SNR that the decoder was trained for, and the default of the input `snr_db`

    @property
    def networks(self) -> nn.Module:
        return nn.ModuleDict({"encoder": self.encoder, "decoder": self.decoder})

    @property
    def codeword_shape(self) -> tuple[int, int, int]:
        return self.antenna_count, self.symbol_count, 2

    @property
    def is_snr_adaptive(self) -> bool:
        return "snr_db" in (*self.encoder_inputs, *self.decoder_inputs)

    def estimate_bob_gains(self, bob_gains: Tensor, generator: torch.Generator) -> Tensor:
        """Return Alice's estimate, `[B, antennas, 2]`, of `bob_gains`, `[B, 1, antennas, 2]`."""
        error_std = math.sqrt(10 ** (self.estimate_error_db / 10) / 2)
        return (bob_gains + error_std * sample_normal(bob_gains.shape, generator))[:, 0]

    def build_encoder_inputs(
        self, images: Tensor, bob_gain_estimate: Tensor, generator: torch.Generator, snr_db: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Return the encoder's arguments by name and in its order, with new noise if it takes any."""
        inputs = {"images": images, "bob_gains": bob_gain_estimate, **self._build_snr_input(images, snr_db)}
        if "noise" in self.encoder_inputs:
            inputs["noise"] = sample_normal((len(images), *self.codeword_shape), generator)
        return {name: inputs[name] for name in self.encoder_inputs}

    def build_decoder_inputs(
        self, received: Tensor, bob_gains: Tensor, snr_db: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Return the decoder's arguments by name and in its order. `bob_gains` is `[B, antennas, 2]`."""
        inputs = {"received": received, "bob_gains": bob_gains, **self._build_snr_input(received, snr_db)}
        return {name: inputs[name] for name in self.decoder_inputs}

    def _build_snr_input(self, batch: Tensor, snr_db: Tensor | None) -> dict[str, Tensor]:
        if not self.is_snr_adaptive:
            return {}
        return {"snr_db": batch.new_full((len(batch),), self.bob_snr_db) if snr_db is None else snr_db}

    def build_example_inputs(self, batch_size: int, generator: torch.Generator) -> dict[str, dict[str, Tensor]]:
        """Return random arguments for the `encoder` and for the `decoder`."""
        images = torch.rand(batch_size, *self.image_shape, generator=generator, device=generator.device)
        gains = sample_normal((batch_size, self.antenna_count, 2), generator)
        return {
            "encoder": self.build_encoder_inputs(images, gains, generator),
            "decoder": self.build_decoder_inputs(sample_normal((batch_size, self.symbol_count, 2), generator), gains),
        }

    def encode(
        self, images: Tensor, bob_gain_estimate: Tensor, generator: torch.Generator, snr_db: Tensor | None = None
    ) -> Tensor:
        inputs = self.build_encoder_inputs(images, bob_gain_estimate, generator, snr_db)
        codewords: Tensor = self.encoder(*inputs.values())
        return codewords

    def decode(self, received: Tensor, bob_gains: Tensor, snr_db: Tensor | None = None) -> Tensor:
        images: Tensor = self.decoder(*self.build_decoder_inputs(received, bob_gains, snr_db).values())
        return images

    def encode_and_validate(self, images: Tensor, bob_gain_estimate: Tensor, generator: torch.Generator) -> Tensor:
        """Encode `images`, and raise `InputError` for a codeword over the power limit, which would falsify each SNR."""
        codewords = self.encode(images, bob_gain_estimate, generator)
        if codewords.shape != (expected_shape := (len(images), *self.codeword_shape)):
            raise InputError(f"the encoder returns the shape {tuple(codewords.shape)}, not {expected_shape}")
        power = float(codewords.detach().flatten(1).norm(dim=1).max()) ** 2 / self.symbol_count
        if not power <= MAX_CODEWORD_POWER:
            raise InputError(f"a codeword has a mean power of {power:.4g}, and the power limit is 1")
        return codewords


def build_link(settings: LinkSettings, model: ModelSettings, image_shape: Shape, device: torch.device) -> Link:
    """Return a trainable link. Its initial weights come from PyTorch's global generator."""
    from funnel.models.architectures import GridDecoder, GridEncoder  # CompressAI takes seconds to import

    scheme = build_scheme(settings, settings.count_symbols(image_shape))
    stream_count, value_count = scheme.stream_count, 2 * scheme.payload_length
    # Custom networks keep the default memory format, because they may call `view` on a convolution's output.
    encoder = (
        instantiate_class(model.encoder.kind, nn.Module, image_shape, stream_count, value_count, **model.encoder.args)
        if model.encoder
        else move_channels_last(GridEncoder(image_shape, stream_count, value_count, model), device)
    )
    decoder = (
        instantiate_class(model.decoder.kind, nn.Module, image_shape, value_count, **model.decoder.args)
        if model.decoder
        else move_channels_last(GridDecoder(image_shape, value_count, model), device)
    )
    alice, bob = Encoder(encoder, scheme).to(device), Decoder(decoder, scheme).to(device)
    return Link(
        encoder=alice,
        decoder=bob,
        image_shape=image_shape,
        antenna_count=settings.antennas,
        symbol_count=scheme.symbol_count,
        encoder_inputs=alice.input_names,
        decoder_inputs=bob.input_names,
        estimate_error_db=settings.scheme.estimate_error_db,
        bob_snr_db=settings.bob_snr_db,
    )


def restore_link(
    weights: bytes, settings: LinkSettings, model: ModelSettings, image_shape: Shape, device: torch.device
) -> Link:
    """Return a frozen link with the serialised `weights`."""
    with isolate_global_rng(0, device):
        link = build_link(settings, model, image_shape, device)
    load_weights(link.networks.eval().requires_grad_(False), weights)
    return link
