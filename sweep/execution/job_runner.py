"""Runs one job: reads its inputs from the sweep directory, runs its task, and writes its outputs there."""

import io
import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import torch
from PIL import Image
from tenacity import retry, retry_if_exception, stop_after_delay, wait_exponential
from torch import Tensor

from funnel.audit.auditor import AttackerWeights, AuditCondition, LeakageAuditor
from funnel.audit.classifier import iterate_classifier_training
from funnel.audit.cotrained import score_adversaries
from funnel.audit.image_metrics import build_image_metrics
from funnel.audit.quality import QualityEvaluator
from funnel.audit.results import HELD_OUT_SPLITS, HeldOutSplit, Quality
from funnel.core.custom import get_basename, is_class_name
from funnel.core.errors import FunnelError
from funnel.data.dataset import Dataset
from funnel.models.digests import hash_content, hash_link_sources
from funnel.models.link import Link, restore_link
from funnel.sweep.execution.bundles import LINK_FILES, hash_bundle_files, load_bundle_files
from funnel.sweep.execution.context import JobContext
from funnel.sweep.execution.output_capture import capture_output
from funnel.sweep.scheduling.jobs import AuditJob, ClassifierJob, Job, MetricsJob, PretrainJob, TrainJob
from funnel.sweep.state import paths
from funnel.sweep.state.logs import append_log
from funnel.sweep.state.records import AuditRecord, MetricsRecord, Timing, TrainingResult, Trial, get_package_versions
from funnel.sweep.state.repository import find_mismatch
from funnel.sweep.state.serialization import decode_json, encode_json
from funnel.sweep.storage.base import STORAGE_TIMEOUT_SECONDS, StorageAccessError, read_if_exists
from funnel.training.checkpoint import Checkpointer, deserialize_state, serialize_state
from funnel.training.data_loader import BatchLoader
from funnel.training.task import Steps, Task, iterate_task
from funnel.training.trainer import Trainer

EXAMPLE_IMAGE_COUNT = 6

retry_on_storage_error = retry(
    retry=retry_if_exception(lambda error: isinstance(error, OSError) and not isinstance(error, FileNotFoundError)),
    wait=wait_exponential(max=10),
    stop=stop_after_delay(STORAGE_TIMEOUT_SECONDS),
    reraise=True,
)


# A process keeps the code that it has imported, even if the file is edited while a sweep runs.
_hash_imported_sources = cache(hash_link_sources)


class JobRunner:
    """Its jobs raise any exception, and the driver decides whether that is the trial's failure."""

    def __init__(self, context: JobContext, dataset: Dataset, device: torch.device):
        self.context, self.storage, self.dataset, self.device = context, context.storage, dataset, device
        self.started_at = time.time()

    def iterate_job(self, job: Job) -> Steps[None]:
        return capture_output(self._run_job(job), f"{job} ({self.device})", partial(self._append_log, job))

    def _run_job(self, job: Job) -> Steps[None]:
        retry_on_storage_error(self.context.check_access)()
        match job:
            case ClassifierJob():
                output = yield from iterate_classifier_training(self.dataset, job.secret_index, job.steps, self.device)
                self._write(job.output_key, output)
            case PretrainJob():
                trainer = Trainer(job.config, self.dataset, self.device)
                self._write(job.output_key, (yield from self._iterate_task(trainer, job)).serialize_weights())
            case TrainJob() if job.trial.origin == "baseline":
                link, digest = self._load_measured_link(job.trial)
                self._write_result(
                    job, TrainingResult(quality=self._measure_quality(link, job.trial), weights_digest=digest)
                )
            case MetricsJob():
                self._measure_metrics(job)
            case TrainJob():
                yield from self._train_trial(job)
            case AuditJob():
                yield from self._audit_trial(job)
        retry_on_storage_error(self.storage.delete)(paths.get_checkpoint_key(job.output_key))

    def _train_trial(self, job: TrainJob) -> Steps[None]:
        trial = job.trial
        initial_weights = self._read(paths.get_weights_key(trial.start)) if trial.start else None
        source_digests = _hash_imported_sources(*trial.recipe.link_sources)
        trainer = Trainer(trial.recipe, self.dataset, self.device, initial_weights)

        def write_curves() -> None:
            self._write(paths.get_curves_key(trial.number), json.dumps(trainer.curves).encode())

        output = yield from self._iterate_task(trainer, job, write_curves)
        quality = self._measure_quality(output.link, trial)
        own_snr_db = trial.recipe.training.eve_snr_db
        snrs_db = [own_snr_db, *(wiretap.snrs_db[0] for wiretap in self.context.metadata.spec.wiretaps.values())]
        cotrained = {snr: score_adversaries(output.game, self.dataset, snr) for snr in dict.fromkeys(snrs_db)}
        self._write(paths.get_trial_weights_key(trial.number), weights := output.serialize_weights())
        write_curves()
        result = TrainingResult(
            quality=quality,
            cotrained=cotrained.pop(own_snr_db),
            cotrained_by_snr=cotrained,
            weights_digest=hash_content(weights),
            source_digests=source_digests,
        )
        self._write_result(job, result)

    def _write_result(self, job: TrainJob, result: TrainingResult) -> None:
        self._write(
            job.output_key, encode_json(replace(result, versions=get_package_versions(), timing=self._get_timing()))
        )

    def _measure_quality(self, link: Link, trial: Trial, kinds: Iterable[str] = ()) -> dict[HeldOutSplit, Quality]:
        settings, metrics = trial.recipe.link, build_image_metrics({get_basename(k): k for k in kinds}, self.device)
        evaluator = QualityEvaluator(link, settings.channel, settings.bob_snr_db, self.device, metrics)
        # The test split goes first, so that it gets the same channel draws as in an audit of the trial's bundle.
        return {name: evaluator.evaluate_split(self.dataset.splits[name]) for name in reversed(HELD_OUT_SPLITS)}

    def _measure_metrics(self, job: MetricsJob) -> None:
        link, digest = self._load_measured_link(job.trial)
        record = MetricsRecord(
            estimates={
                name: quality.metrics for name, quality in self._measure_quality(link, job.trial, job.kinds).items()
            },
            source_digests=_hash_imported_sources(frozenset(filter(is_class_name, job.kinds)), ()),
            timing=self._get_timing(),
            weights_digest=digest,
        )
        self._write(job.output_key, encode_json(record))

    def _audit_trial(self, job: AuditJob) -> Steps[None]:
        config, dataset, device = job.trial.recipe, self.dataset, self.device
        link, digest = self._load_measured_link(job.trial)
        classifier_jobs = [ClassifierJob(index, job.settings.classifier_steps) for index in range(len(dataset.secrets))]
        auditor = LeakageAuditor(
            link,
            conditions=[AuditCondition(config.link.channel, wiretap) for wiretap in job.wiretaps],
            dataset=dataset,
            settings=job.settings,
            classifier_weights=[self._read(classifier_job.output_key) for classifier_job in classifier_jobs],
            device=device,
            seed=config.seed,
            confirmation_round=job.confirmation_round,
            initial_weights=self._read_attacker_weights(job),
        )
        audits = yield from self._iterate_task(auditor, job)

        if job.confirmation_round or job.settings == self.context.metadata.spec.audit:
            self._write(
                paths.get_attacker_weights_key(job.record_keys[0]), serialize_state(auditor.get_attacker_weights())
            )
        images, _ = BatchLoader(dataset.test, device).load_batch(torch.arange(len(dataset.test))[:EXAMPLE_IMAGE_COUNT])
        evaluator = QualityEvaluator(link, config.link.channel, config.link.bob_snr_db, device)
        bob_images, timing = evaluator.reconstruct_images(images), self._get_timing()
        for index, (key, audit) in enumerate(zip(job.record_keys, audits, strict=True)):
            grid = torch.stack([images, bob_images, auditor.reconstruct_images(images, index)])
            self._write(paths.get_audit_images_key(key), _encode_png(grid), is_private=True)
            record = AuditRecord(settings=job.settings, audit=audit, timing=timing, weights_digest=digest)
            self._write(key, encode_json(record))

    def _load_measured_link(self, trial: Trial) -> tuple[Link, str]:
        """Return the trial's link and its digest, or raise `FunnelError` if its files have changed."""
        if trial.origin == "baseline":
            return self._load_baseline(str(trial.start))
        weights_key, result_key = paths.get_trial_weights_key(trial.number), paths.get_result_key(trial.number)
        weights, result = self._read(weights_key), decode_json(TrainingResult, self._read(result_key), result_key)
        sources = _hash_imported_sources(*trial.recipe.link_sources)
        if mismatch := find_mismatch(result, sources, weights_key, weights):
            raise FunnelError(mismatch)
        link = restore_link(weights, trial.recipe.link, trial.recipe.model, self.dataset.image_shape, self.device)
        return link, hash_content(weights)

    def _load_baseline(self, prefix: str) -> tuple[Link, str]:
        contents = {
            name: retry_on_storage_error(read_if_exists)(self.storage, f"{prefix}/{name}") for name in LINK_FILES
        }
        files = {name: content for name, content in contents.items() if content is not None}
        if (digest := hash_bundle_files(files)) not in [
            baseline.digest for baseline in self.context.metadata.baselines
        ]:
            raise FunnelError(f"{prefix} is not the bundle of one of the spec's baselines; resume the sweep")
        return load_bundle_files(files, self.context.metadata.spec, self.device, self.context.trust), digest

    def _read_attacker_weights(self, job: AuditJob) -> AttackerWeights | None:
        """Return the attackers that `job` continues. A confirmation's later rounds cannot start without them."""
        for audit_key in job.previous_audit_keys:
            key = paths.get_attacker_weights_key(audit_key)
            if weights := deserialize_state(retry_on_storage_error(read_if_exists)(self.storage, key) or b""):
                return weights
            if job.confirmation_round > 1:
                raise FunnelError(f"{key} is missing or corrupt; delete {audit_key} to repeat its round")
        return None

    def _iterate_task[R](self, task: Task[R], job: Job, on_checkpoint: Callable[[], None] = lambda: None) -> Steps[R]:
        key = paths.get_checkpoint_key(job.output_key)

        def write_checkpoint(content: bytes) -> None:
            self._write(key, content)
            on_checkpoint()

        return iterate_task(task, Checkpointer(partial(self._read, key), write_checkpoint))

    def _append_log(self, job: Job, text: str) -> None:
        with suppress(OSError, StorageAccessError):  # a job's own reads and writes report an unavailable storage
            self.context.check_access()
            append_log(self.storage, job.output_key, text)

    @retry_on_storage_error
    def _read(self, key: str) -> bytes:
        return self.storage.read(key)

    @retry_on_storage_error
    def _write(self, key: str, content: bytes, is_private: bool = False) -> None:
        self.context.check_access()
        self.storage.write(key, content, is_private)

    def _get_timing(self) -> Timing:
        now = time.time()
        return Timing(seconds=now - self.started_at, elapsed=now - self.context.clock_origin, finished_at=now)


def _encode_png(grid: Tensor) -> bytes:
    """Return the images in `grid`, `[rows, columns, C, H, W]`, as one PNG."""
    pixels = grid.expand(-1, -1, 3, -1, -1).permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
    Image.fromarray((255 * pixels).round().byte().cpu().numpy()).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
