"""The JSON files of a sweep directory. Field names are the stored keys. Only `SweepMetadata` is ever rewritten."""

import platform
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Literal

from funnel.audit.results import AuditResult, Estimate, HeldOutSplit, Quality, Score
from funnel.audit.settings import AuditSettings
from funnel.core.errors import InputError
from funnel.data.dataset import Secret
from funnel.sweep.spec.model import Params, Spec
from funnel.training.settings import TrialConfig

FORMAT = 1

type TrialOrigin = Literal["undefended", "include", "search", "replicate", "baseline"]


@dataclass(frozen=True, kw_only=True)
class QualityScale:
    mean_image_value: float
    higher_is_better: bool


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """One of the spec's `baselines`. The sweep directory has a copy of its bundle."""

    digest: str
    params: Params  # its name, and each dimension in which it differs from the sweep's links


@dataclass(frozen=True, kw_only=True)
class DataSummary:
    fingerprint: str
    image_shape: tuple[int, int, int]
    secrets: tuple[Secret, ...]
    images: dict[str, int]  # the number of images in each split
    mean_image_ssim: float
    quality_scale: QualityScale | None = None  # of the spec's `quality_metric`, unless that is SSIM


@dataclass(frozen=True, kw_only=True)
class SweepMetadata:
    format: int = FORMAT
    id: str
    name: str
    driver: str  # a new ID for each run of the driver; workers of an earlier run stop writing
    data: DataSummary
    spec: Spec
    baselines: tuple[Baseline, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Everything that is needed to run or repeat a trial."""

    number: int
    origin: TrialOrigin
    params: Params
    recipe: TrialConfig
    start: str | None  # the prefix of the weights that it fine-tunes, or of a baseline's bundle
    replicate_of: int | None = None
    replicate_index: int = 0  # from 1 for a replicate

    @property
    def is_candidate(self) -> bool:
        """Whether it counts towards the spec's `trials`, guides the search, and can be on a front."""
        return self.origin not in ("replicate", "baseline")


@dataclass(frozen=True, kw_only=True)
class Timing:
    seconds: float = 0.0  # the duration of the job's last attempt
    elapsed: float = 0.0  # on the sweep's clock, which advances only while a driver runs
    finished_at: float = 0.0  # Unix time


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """It is written after the weights, so a trial with a result is complete."""

    quality: dict[HeldOutSplit, Quality] = field(default_factory=dict)
    cotrained: dict[str, Score] = field(default_factory=dict)  # by secret, at the adversary's own SNR
    cotrained_by_snr: dict[float, dict[str, Score]] = field(default_factory=dict)  # at each threat's SNR in dB
    weights_digest: str | None = None  # the first release recorded no digests
    source_digests: dict[str, str] = field(default_factory=dict)  # by module, of the link's custom classes
    failure: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    timing: Timing = Timing()


@dataclass(frozen=True, kw_only=True)
class MetricsRecord:
    """The spec's `metrics` of one trial. They have their own file, so that a finished sweep can get more."""

    estimates: dict[HeldOutSplit, dict[str, Estimate]]  # by the basename of the metric's kind
    source_digests: dict[str, str]  # by module, of the custom metrics
    timing: Timing
    weights_digest: str | None


@dataclass(frozen=True, kw_only=True)
class AuditRecord:
    settings: AuditSettings
    audit: AuditResult
    timing: Timing
    weights_digest: str | None = None


@dataclass(frozen=True, kw_only=True)
class Registration:
    name: str
    trial: int
    limits: str | None = None  # a description of those under which the trial was picked
    threat: str | None = None  # to which they applied; None for all

    def __post_init__(self) -> None:
        if not self.name.strip() or set(self.name) & set("/:@%\\'\""):
            raise InputError(f"{self.name!r} is not a valid model name: omit / : @ % \\ and quotes")


type Record = Trial | TrainingResult | MetricsRecord | AuditRecord | Registration


def get_package_versions() -> dict[str, str]:
    packages = ("secrecy-funnel", "torch", "compressai", "numpy", "ray", "optuna")
    return {"python": platform.python_version()} | {package: version(package) for package in packages}
