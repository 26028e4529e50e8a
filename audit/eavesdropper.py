"""Transmits images over a frozen link, and returns what the Eves of one wiretap channel observe."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor
from torch.nn import functional as F

from funnel.audit.settings import WiretapChannel
from funnel.channels.blind_equalization import list_blind_receivers
from funnel.channels.equalization import BlindReceiver, EqualizedBatch, Equalizer
from funnel.channels.fading import Fading
from funnel.channels.ops import apply_channel, compute_noise_variance
from funnel.channels.settings import ChannelSettings
from funnel.channels.space_time_equalization import fit_equalizer
from funnel.data.dataset import Split
from funnel.models.device import create_autocast
from funnel.models.link import Decoder, Link
from funnel.models.metrics import compute_ssim
from funnel.training.data_loader import BatchLoader, count_inference_images

MAX_EQUALIZER_SAMPLE_VALUES = 2**25  # bounds the memory of the codewords to which the equaliser is fitted
PROBE_IMAGE_COUNT = 256  # for choices between receivers

# What Eve gives Bob's decoder. With `raw`, it combines her signal as it does Bob's, whatever the scheme is.
DecoderInput = Literal["faded", "denoised", "raw"]


class Observation(NamedTuple):
    """An attacker's input for one batch."""

    streams: Tensor  # this and `log_snr` are those of `EqualizedBatch`
    log_snr: Tensor
    decoded_images: Tensor  # the output of Bob's decoder for Eve's signal


class Reception(NamedTuple):
    """One batch of transmissions to the Eves."""

    codewords: Tensor  # [B, antennas, symbols, 2]
    beam_estimate: Tensor | None  # Alice's estimate of Bob's gains, if the encoder takes it
    gains: Tensor  # [B, eves, antennas, 2]
    received: Tensor  # [B, eves, symbols, 2]


class EavesdropperChannel:
    """The path from an image to an `Observation`. Its equaliser is fitted to the codewords of the `train` split.

    The equaliser depends only on the link and `bob_channel`, so it can be that of another instance.
    """

    def __init__(
        self,
        link: Link,
        bob_channel: ChannelSettings,
        wiretap: WiretapChannel,
        train: Split,
        generator: torch.Generator,
        equalizer: Equalizer | None = None,
    ):
        self.link, self.wiretap, self.device = link, wiretap, generator.device
        self.bob_fading = Fading(bob_channel, link.antenna_count, self.device, held_out=True)
        self.eve_fading = Fading(wiretap.channel, link.antenna_count, self.device, held_out=True)
        self.noise_variances = torch.tensor(list(map(compute_noise_variance, wiretap.snrs_db)), device=self.device)
        self.equalizer = equalizer or self._fit_equalizer(train, generator)

        images, _ = next(BatchLoader(train.take_first(PROBE_IMAGE_COUNT), self.device).iterate_in_order())
        self.blind_receiver = None if wiretap.knows_channel else self._select_blind_receiver(images, generator)
        # Eve gives Bob's decoder whichever signal results in the higher SSIM.
        reception, all_eves = self.transmit(images, generator), slice(0, None)
        batch = self._equalize(reception, all_eves)
        self.decoder_input: DecoderInput = max(
            get_args(DecoderInput),
            key=lambda kind: float(compute_ssim(self._decode(reception, all_eves, batch, kind), images).mean()),
        )
        self.stream_shape = batch.streams.shape[1], batch.streams.shape[2]  # the numbers of streams and symbols

    @property
    def observation_count(self) -> int:
        """The length of the list that `observe` returns with `include_individual`."""
        eve_count = len(self.noise_variances)
        # With known gains and one stream, the combined signal is a sufficient statistic.
        is_sufficient = eve_count == 1 or (self.wiretap.knows_channel and len(self.equalizer.stream_power) == 1)
        return 1 if is_sufficient else 1 + eve_count

    def observe(
        self, images: Tensor, generator: torch.Generator, include_individual: bool = False
    ) -> list[Observation]:
        """Return the Eves' combined observation and, with `include_individual`, each Eve's own unless redundant."""
        with torch.autocast(self.device.type, enabled=False):  # a bundle's programs are float32
            reception, observations = self.transmit(images, generator), []
            individuals = [slice(i, i + 1) for i in range(self.observation_count - 1) if include_individual]
            for eves in [slice(0, None), *individuals]:
                batch = self._equalize(reception, eves)
                decoded_images = self._decode(reception, eves, batch, self.decoder_input)
                observations.append(Observation(batch.streams, batch.log_snr, decoded_images))
            return observations

    @torch.no_grad()
    def transmit(self, images: Tensor, generator: torch.Generator) -> Reception:
        link, batch_size = self.link, len(images)
        gain_estimate = link.estimate_bob_gains(self.bob_fading.sample_gains(batch_size, 1, generator), generator)
        codewords = link.encode_and_validate(images, gain_estimate, generator)
        gains = self.eve_fading.sample_gains(batch_size, len(self.noise_variances), generator)
        received = apply_channel(codewords, gains, self.noise_variances[:, None, None], generator)
        return Reception(codewords, gain_estimate if "bob_gains" in link.encoder_inputs else None, gains, received)

    def _fit_equalizer(self, train: Split, generator: torch.Generator) -> Equalizer:
        values_per_codeword = 2 * self.link.antenna_count * self.link.symbol_count
        sample = train.take_first(min(4096, max(64, MAX_EQUALIZER_SAMPLE_VALUES // values_per_codeword)))
        batches = BatchLoader(sample, self.device).iterate_in_order()
        codewords, beam_estimates = zip(*(self.transmit(images, generator)[:2] for images, _ in batches), strict=True)
        return fit_equalizer(torch.cat(codewords), None if beam_estimates[0] is None else torch.cat(beam_estimates))

    def _select_blind_receiver(self, images: Tensor, generator: torch.Generator) -> BlindReceiver:
        """Return the receiver whose output correlates best with the first stream of the codewords of `images`."""
        codewords, beam_estimate, _, received = self.transmit(images, generator)
        stream = torch.view_as_real(self.equalizer.to_streams(codewords, beam_estimate)[:, 0] - self.equalizer.mean[0])

        def compute_correlation(receiver: BlindReceiver) -> float:
            estimate = receiver(received, self.noise_variances).streams[:, 0]
            return float(F.cosine_similarity(estimate.flatten(1), stream.flatten(1)).mean())

        return max(list_blind_receivers(self.equalizer, len(self.noise_variances)), key=compute_correlation)

    def _equalize(self, reception: Reception, eves: slice) -> EqualizedBatch:
        received, variances = reception.received[:, eves], self.noise_variances[eves]
        if self.blind_receiver:
            return self.blind_receiver(received, variances)
        return self.equalizer.equalize_with_csi(received, reception.gains[:, eves], variances, reception.beam_estimate)

    @torch.no_grad()
    def _decode(self, reception: Reception, eves: slice, batch: EqualizedBatch, kind: DecoderInput) -> Tensor:
        """Return the output of Bob's decoder for the signal `kind`. If it takes gains, it gets those of that signal."""
        bob_noise_std = compute_noise_variance(self.link.bob_snr_db) ** 0.5
        gains = self.equalizer.decoder_gains.expand(len(batch.faded), -1, -1)
        match kind:
            case "faded":
                signal = batch.faded * bob_noise_std
            case "denoised":
                signal = batch.denoised
            case "raw":  # the signal of the Eve with the highest SNR, scaled to Bob's noise level
                scale = bob_noise_std * self.noise_variances[eves.start].rsqrt()
                signal = scale * reception.received[:, eves.start]
                gains = scale * reception.gains[:, eves.start] if self.wiretap.knows_channel else gains
        # An attacker's network reads the output in bfloat16 anyway. A bundle's program accepts only float32.
        with create_autocast(self.device) if isinstance(self.link.decoder, Decoder) else nullcontext():
            images = self.link.decode(signal, gains)
        return images.float().nan_to_num(0.5).clamp(0, 1)  # in a deep fade, the decoder's output can be very large


def observe_mixture(
    eavesdroppers: Sequence[EavesdropperChannel], images: Tensor, generator: torch.Generator
) -> Observation:
    """Return the observation of `images`, which are divided in order and in equal parts among `eavesdroppers`."""
    max_count = count_inference_images(images[0].numel(), images.device)
    observations = [
        eavesdropper.observe(batch, generator)[0]
        for eavesdropper, part in zip(eavesdroppers, images.tensor_split(len(eavesdroppers)), strict=True)
        for batch in part.split(max_count)
        if len(batch)
    ]
    return Observation(*map(torch.cat, zip(*observations, strict=True)))
