"""Audits and evaluates any bundle on this machine, without Ray."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import torch

from funnel.audit.auditor import AuditCondition, LeakageAuditor
from funnel.audit.classifier import load_or_train_classifier
from funnel.audit.image_metrics import ImageMetric
from funnel.audit.quality import QualityEvaluator
from funnel.audit.results import AuditResult, Quality
from funnel.audit.settings import group_wiretaps
from funnel.channels.settings import MAX_SNR_DB, ChannelSettings
from funnel.core.custom import get_basename, is_class_name
from funnel.core.errors import InputError
from funnel.data.dataset import Dataset
from funnel.data.decode import list_image_files, read_image
from funnel.models.device import configure_malloc
from funnel.models.link import Link
from funnel.models.metrics import SSIM_WINDOW_SIZE
from funnel.sweep.analysis.metrics import (
    AuditedPoint,
    LinkMetrics,
    QualityPoint,
    aggregate_leakage,
    build_link_metrics,
    build_quality_metrics,
)
from funnel.sweep.execution.bundles import load_spec_bundle
from funnel.sweep.execution.threads import limit_threads
from funnel.sweep.reporting.progress import show_progress
from funnel.sweep.spec.model import Spec
from funnel.sweep.spec.shorthand import expand_value
from funnel.sweep.workflows.device import select_device
from funnel.sweep.workflows.preflight import (
    fingerprint_gains,
    load_metrics,
    load_spec_dataset,
    validate_attackers,
    validate_channels,
    validate_link,
)
from funnel.training.task import run_task


class BundleEvaluator:
    """The bundle provides the link, and `spec` provides the data, the channels, the threats and the attackers."""

    def __init__(self, name: str, bundle_directory: Path, spec: Spec, trust: bool):
        configure_malloc()
        self.name = name
        self.device = select_device(spec.resources)
        self.link = link = load_spec_bundle(bundle_directory, spec, self.device, trust)
        try:
            self.spec = fingerprint_gains(replace(spec, link=replace(spec.link, antennas=link.antenna_count)))
        except ValueError as error:
            raise InputError(f"the spec is incompatible with this bundle: link.{error}") from error
        validate_channels(self.spec)
        validate_link(self.link, self.device, "the bundle's ")

    @cached_property
    def dataset(self) -> Dataset:
        dataset = load_spec_dataset(self.spec)
        if dataset.image_shape != self.link.image_shape:
            raise InputError(
                f"the bundle takes images of shape {self.link.image_shape}, but the data's is {dataset.image_shape}"
            )
        validate_attackers(self.spec, dataset)
        return dataset

    @cached_property
    def image_metrics(self) -> dict[str, ImageMetric]:
        return load_metrics(self.spec, self.link.image_shape, self.device)

    @cached_property
    def classifier_weights(self) -> list[bytes]:
        weights, steps = [], self.spec.audit.classifier_steps
        for index, secret in enumerate(self.dataset.secrets):
            with (
                show_progress(f"training the classifier of {secret.name}") as update_bar,
                limit_threads(update_bar) as on_progress,
            ):
                weights.append(load_or_train_classifier(self.dataset, index, steps, self.device, on_progress))
        return weights

    def audit_threats(self) -> list[LinkMetrics]:
        """Return the link's metrics under each of the spec's threats."""
        spec, channel = self.spec, self.spec.link.channel
        quality = self._measure_quality(channel, spec.link.bob_snr_db)
        groups = group_wiretaps(spec.distinct_wiretaps.values())
        audits = [
            audit
            for group in groups
            for audit in self._run_audit(self.link, [AuditCondition(channel, w) for w in group])
        ]
        return [
            build_link_metrics(quality, aggregate_leakage(audits, wiretap, "test"), name, "full")
            for name, wiretap in spec.wiretaps.items()
        ]

    def audit_conditions(self, channels: Sequence[str], snrs_db: Sequence[float], gap_db: float) -> list[AuditedPoint]:
        """Audit each channel and SNR. The objective's Eves get Bob's channel, and the best is `gap_db` below him."""
        threat, bob_conditions = self.spec.objective_threat, self._list_conditions(channels, snrs_db)
        objective, conditions, points = self.spec.wiretaps[threat], [], []
        for channel, snr in bob_conditions:
            eve_snrs = tuple(eve_snr - objective.snrs_db[0] + snr - gap_db for eve_snr in objective.snrs_db)
            conditions.append(AuditCondition(channel, replace(objective, channel=channel, snrs_db=eve_snrs)))
        qualities = [self._measure_quality(channel, snr) for channel, snr in bob_conditions]
        # An SNR-adaptive link is another link at each SNR, so it shares neither attackers nor bounds between them.
        link_snrs = [snr if self.link.is_snr_adaptive else self.link.bob_snr_db for _, snr in bob_conditions]
        audits = {
            link_snr: self._run_audit(
                replace(self.link, bob_snr_db=link_snr),
                [c for c, snr in zip(conditions, link_snrs, strict=True) if snr == link_snr],
            )
            for link_snr in dict.fromkeys(link_snrs)
        }
        for (channel, snr), (_, wiretap), link_snr, quality in zip(
            bob_conditions, conditions, link_snrs, qualities, strict=True
        ):
            leakage = aggregate_leakage(audits[link_snr], wiretap, "test")
            metrics = build_link_metrics(quality, leakage, threat, "full")
            points.append(
                AuditedPoint(
                    **vars(metrics),
                    bundle=self.name,
                    channel=get_basename(channel.kind),
                    bob_snr_db=snr,
                    eve_snr_db=wiretap.snrs_db[0],
                )
            )
        return points

    def evaluate_quality(self, channels: Sequence[str], snrs_db: Sequence[float]) -> list[QualityPoint]:
        """Return the quality of the test split, for each channel and SNR."""
        points = []
        for channel, snr in self._list_conditions(channels, snrs_db):
            metrics = build_quality_metrics(self._measure_quality(channel, snr))
            points.append(
                QualityPoint(**vars(metrics), bundle=self.name, channel=get_basename(channel.kind), bob_snr_db=snr)
            )
        return points

    def evaluate_photographs(
        self, directory: Path, channels: Sequence[str], snrs_db: Sequence[float]
    ) -> list[QualityPoint]:
        """Return the quality of the images in `directory`, for each channel and SNR."""
        if not directory.is_dir() or not (paths := list_image_files(directory)):
            raise InputError(f"`images`: {directory} is not a directory that contains images")
        points, image_metrics = [], load_metrics(self.spec, self._read_photograph(paths[0]).shape, self.device)
        for channel, snr in self._list_conditions(channels, snrs_db):
            with show_progress(f"transmitting photographs: {channel.kind} at {snr:g} dB"):
                evaluator = QualityEvaluator(self.link, channel, snr, self.device, image_metrics)
                metrics = build_quality_metrics(evaluator.evaluate_photographs(map(self._read_photograph, paths)))
            points.append(
                QualityPoint(**vars(metrics), bundle=self.name, channel=get_basename(channel.kind), bob_snr_db=snr)
            )
        return points

    def _measure_quality(self, channel: ChannelSettings, snr_db: float) -> Quality:
        return QualityEvaluator(self.link, channel, snr_db, self.device, self.image_metrics).evaluate_split(
            self.dataset.test
        )

    def _run_audit(self, link: Link, conditions: Sequence[AuditCondition]) -> list[AuditResult]:
        create_auditor = partial(
            LeakageAuditor,
            link,
            conditions=conditions,
            dataset=self.dataset,
            settings=self.spec.audit,
            classifier_weights=self.classifier_weights,
            device=self.device,
            seed=self.spec.seed,
        )
        with show_progress("auditing") as update_bar, limit_threads(update_bar) as on_progress:
            return run_task(create_auditor(), on_progress=on_progress)

    def _read_photograph(self, path: Path) -> torch.Tensor:
        photograph = torch.tensor(read_image(path, self.link.image_shape[0]))
        if min(photograph.shape[1:]) < SSIM_WINDOW_SIZE:
            raise InputError(f"{path}: SSIM needs at least {SSIM_WINDOW_SIZE} pixels a side")
        return photograph

    def _list_conditions(self, kinds: Sequence[str], snrs_db: Sequence[float]) -> list[tuple[ChannelSettings, float]]:
        """Return each pair of a channel and an SNR. The spec's own kind of channel keeps its parameters."""
        if not all(abs(snr) <= MAX_SNR_DB for snr in snrs_db):
            raise InputError(f"`snrs_db`: must be between -{MAX_SNR_DB} and {MAX_SNR_DB}")
        spec_channel, conditions = self.spec.link.channel, []
        for name in dict.fromkeys(kinds):
            kind = expand_value(name, ChannelSettings, "`channels`")["kind"]
            if is_class_name(kind):
                if get_basename(kind) != get_basename(spec_channel.kind):
                    raise InputError(f"`channels`: {kind} must be the spec's link.channel, which has its arguments")
                kind = spec_channel.kind
            if kind == "measured" != spec_channel.kind:
                raise InputError("`channels`: measured needs the spec's link.channel to name the gains")
            channel = spec_channel if kind == spec_channel.kind else ChannelSettings(kind=kind)
            conditions += [(channel, float(snr)) for snr in sorted(set(snrs_db))]
        return conditions
