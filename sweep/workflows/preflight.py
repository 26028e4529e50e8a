"""Loads and validates everything that a spec refers to, so that a mistake is reported before any training."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from funnel.audit.image_metrics import ImageMetric, build_image_metrics
from funnel.audit.quality import score_mean_image
from funnel.channels.fading import Fading
from funnel.channels.measured import cache_measured_gains
from funnel.channels.settings import ChannelSettings
from funnel.core.custom import is_class_name, list_argument_paths
from funnel.core.errors import InputError
from funnel.core.imports import instantiate_class
from funnel.core.seeding import create_generator
from funnel.data.dataset import Dataset, Secret
from funnel.data.loader import load_dataset
from funnel.models.attackers import PretrainedClassifier
from funnel.models.device import CPU
from funnel.models.digests import hash_content, hash_link_sources
from funnel.models.link import Link, build_link
from funnel.models.metrics import SSIM_WINDOW_SIZE, compute_psnr
from funnel.models.weights import import_weights
from funnel.sweep.spec.model import Spec
from funnel.sweep.state.records import DataSummary, QualityScale
from funnel.training.data_loader import BatchLoader
from funnel.training.minimax import MinimaxGame

PROBE_BATCH_SIZE, PROBE_TRAINING_BATCH_SIZE = 2, 16
PROBE_GAIN_COUNT, GAIN_POWER_TOLERANCE = 10_000, 0.1


class PreparedInputs(NamedTuple):
    spec: Spec  # with the digests of its measured gains and of its initial weights
    dataset: Dataset
    initial_weights: bytes | None


def prepare_inputs(spec: Spec) -> PreparedInputs:
    """Load the files that `spec` names, and run each of its classes on a small batch."""
    spec, dataset = fingerprint_gains(spec), load_spec_dataset(spec)
    spec.link.count_symbols(dataset.image_shape)
    validate_channels(spec)
    weights = None
    if spec.build_trial_config().link_classes or spec.model.weights:
        link = build_link(spec.link, spec.model, dataset.image_shape, CPU)
        validate_link(link, CPU, "model.")
        weights = import_weights(link.networks, Path(spec.model.weights)) if spec.model.weights else None
    spec = replace(spec, model=replace(spec.model, weights_digest=hash_content(weights)[:12] if weights else None))
    _validate_training_step(spec, dataset)
    validate_attackers(spec, dataset)
    load_metrics(spec, dataset.image_shape, CPU)
    return PreparedInputs(spec, dataset, weights)


def validate_channels(spec: Spec) -> None:
    """Raise `InputError` unless each custom channel's gains have the documented shape and a mean power of 1."""
    for channel in spec.channels:
        if is_class_name(channel.kind):
            fading, expected_shape = (
                Fading(channel, spec.link.antennas, CPU),
                (PROBE_GAIN_COUNT, 2, spec.link.antennas, 2),
            )
            try:
                gains = fading.sample_gains(PROBE_GAIN_COUNT, 2, create_generator(0, CPU))
                shape, power = tuple(gains.shape), float(2 * gains.square().mean())
            except Exception as error:
                raise InputError(f"{channel.kind}: sample_gains raised {error!r}") from error
            if shape != expected_shape:
                raise InputError(f"{channel.kind}: returns gains of the shape {shape}, not {expected_shape}")
            if not abs(power - 1) < GAIN_POWER_TOLERANCE:
                raise InputError(f"{channel.kind}: its gains have a mean power of {power:.3g}; the SNRs assume 1")


def _validate_training_step(spec: Spec, dataset: Dataset) -> None:
    """Take one step on a small batch for each combination of custom classes that the spec names."""
    choices = [{name: value} for name, domain in spec.search.items() if isinstance(domain, list) for value in domain]
    configs = (spec.build_trial_config(params) for params in [{}, *spec.include, *choices])
    for classes, config in {frozenset(config.custom_classes): config for config in configs}.items():
        if classes and config.training.steps:
            game = MinimaxGame(config.replace_training(w=1.0), dataset, CPU)
            images, labels = next(BatchLoader(dataset.train, CPU).iterate_shuffled(PROBE_TRAINING_BATCH_SIZE, 0))
            try:
                game.step(images, labels)
            except Exception as error:
                raise InputError(f"a training step with {', '.join(sorted(classes))} fails: {error!r}") from error


def fingerprint_gains(spec: Spec) -> Spec:
    """Cache each file of measured gains in `spec`, and return the spec with their fingerprints."""
    antenna_count = spec.link.antennas

    def fingerprint_channel(channel: ChannelSettings, includes_code: bool) -> ChannelSettings:
        """After an edit to a threat's class, it is another threat. The trials' digests cover the class of Bob's."""
        if not is_class_name(channel.kind):
            return cache_measured_gains(channel, antenna_count)
        digests = hash_link_sources([channel.kind] if includes_code else [], list_argument_paths(channel))
        return replace(channel, fingerprint=hash_content(repr(sorted(digests.items())).encode()) if digests else None)

    threats = {
        name: replace(threat, channel=threat.channel and fingerprint_channel(threat.channel, includes_code=True))
        for name, threat in spec.threats.items()
    }
    link = replace(spec.link, channel=fingerprint_channel(spec.link.channel, includes_code=False))
    return replace(spec, link=link, threats=threats)


def load_spec_dataset(spec: Spec) -> Dataset:
    """Return the spec's dataset, with the secrets' names spelled as in the spec."""
    dataset = load_dataset(spec.data)
    _, height, width = dataset.image_shape
    if min(height, width) < SSIM_WINDOW_SIZE:
        raise InputError(f"data.size: SSIM needs at least {SSIM_WINDOW_SIZE} pixels a side, not {height} x {width}")
    named_secrets = zip(spec.data.secret_names, dataset.secrets, strict=True)
    return replace(dataset, secrets=tuple(Secret(name, secret.classes) for name, secret in named_secrets))


def load_metrics(spec: Spec, image_shape: Sequence[int], device: torch.device) -> dict[str, ImageMetric]:
    """Return the spec's `metrics`, after running each on a small batch of images of `image_shape`."""
    metrics: dict[str, ImageMetric] = {}
    images = torch.rand(2, PROBE_BATCH_SIZE, *image_shape, generator=create_generator(0, device), device=device)
    for name, kind in spec.extra_metrics.items():
        try:
            metrics |= build_image_metrics({name: kind}, device)
        except OSError as error:
            raise InputError(f"metrics: the weights of {name} cannot be fetched: {error}") from error
        try:
            metrics[name].compute(*images)
        except Exception as error:
            size = " x ".join(map(str, image_shape))
            raise InputError(f"metrics: {name} fails on images of {size}, which may be too small: {error}") from error
        if name == spec.quality_metric_name and metrics[name].higher_is_better is None:
            raise InputError(f"quality_metric: {name} must set `higher_is_better`")
    return metrics


def _measure_quality_scale(spec: Spec, dataset: Dataset) -> QualityScale | None:
    if (name := spec.quality_metric_name) == "ssim":
        return None
    metric = ImageMetric(compute_psnr, True) if name == "psnr" else load_metrics(spec, dataset.image_shape, CPU)[name]
    if not math.isfinite(value := score_mean_image(dataset, metric.compute)):
        raise InputError(f"quality_metric: {name} is {value} for the mean image, which is the hypervolume's reference")
    return QualityScale(mean_image_value=value, higher_is_better=bool(metric.higher_is_better))


def summarize_dataset(dataset: Dataset, spec: Spec) -> DataSummary:
    return DataSummary(
        fingerprint=dataset.fingerprint,
        image_shape=dataset.image_shape,
        secrets=dataset.secrets,
        images={name: len(split) for name, split in dataset.splits.items()},
        mean_image_ssim=score_mean_image(dataset),
        quality_scale=_measure_quality_scale(spec, dataset),
    )


def validate_link(link: Link, device: torch.device, name_prefix: str) -> None:
    """Run the encoder and the decoder on a small batch. Error messages put `name_prefix` before their names."""
    inputs = link.build_example_inputs(PROBE_BATCH_SIZE, torch.Generator(device))
    _validate_network(f"{name_prefix}encoder", link.encoder, inputs["encoder"].values(), link.codeword_shape)
    link.encode_and_validate(
        inputs["encoder"]["images"],
        torch.ones(PROBE_BATCH_SIZE, link.antenna_count, 2, device=device),
        torch.Generator(device),
    )
    _validate_network(f"{name_prefix}decoder", link.decoder, inputs["decoder"].values(), link.image_shape)


def validate_attackers(spec: Spec, dataset: Dataset) -> None:
    """Load each pretrained attacker, and run each custom one on a small batch."""
    stream_count, class_count = 2, 3
    for index, attacker in enumerate(spec.audit.attackers):
        if attacker.model:
            PretrainedClassifier(attacker.model, dataset.image_shape, class_count)
        elif attacker.is_custom:
            symbol_count = spec.link.count_symbols(dataset.image_shape)
            network = instantiate_class(
                attacker.kind, nn.Module, stream_count, symbol_count, class_count, **attacker.args
            )
            inputs = torch.randn(PROBE_BATCH_SIZE, stream_count, symbol_count, 2), torch.ones(PROBE_BATCH_SIZE)
            _validate_network(f"audit.attackers.{index}", network, inputs, (class_count,))


def _validate_network(name: str, network: nn.Module, inputs: Iterable[Tensor], item_shape: tuple[int, ...]) -> None:
    try:
        shape = tuple(network(*inputs).shape)
    except Exception as error:
        raise InputError(f"{name}: fails on a batch of {PROBE_BATCH_SIZE}: {error}") from error
    if shape != (expected_shape := (PROBE_BATCH_SIZE, *item_shape)):
        raise InputError(f"{name}: returns the shape {shape} for a batch of {PROBE_BATCH_SIZE}, not {expected_shape}")
