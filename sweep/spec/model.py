"""A spec: the problem, the threats and the search space. Field names are the keys of spec files and of stored JSON."""

import math
from dataclasses import dataclass, field, fields, is_dataclass, replace
from itertools import chain
from typing import Annotated, Any, Literal

from annotated_types import Interval
from pydantic import TypeAdapter

from funnel.audit.settings import AuditSettings, Threat, WiretapChannel
from funnel.channels.settings import ChannelSettings, LinkSettings
from funnel.core.custom import (
    CLASS_FIELDS,
    ClassName,
    is_absolute_path,
    is_class_name,
    list_argument_paths,
    list_class_names,
)
from funnel.core.errors import format_suggestion
from funnel.core.validation import PositiveInt, UnitInterval, validate_ranges
from funnel.data.settings import DataSettings
from funnel.models.settings import ModelSettings
from funnel.training.settings import TrainingSettings, TrialConfig

type ParamValue = bool | int | float | str
type Params = dict[str, ParamValue]

SIGNAL_SHARE_PARAM = "link.scheme.signal_share"
STANDARD_METRICS = ("ssim", "psnr")


@dataclass(frozen=True, kw_only=True)
class Range:
    """A range of integers if the field is an integer, or is a class's argument with integer bounds; else of floats."""

    low: int | float
    high: int | float
    log: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise ValueError(f"high: must be above low, which is {self.low:g}")
        if self.log and self.low <= 0:
            raise ValueError("low: must be above 0 on a log scale")


type Domain = Range | list[ParamValue]


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What each worker process reserves in the Ray cluster, and how many jobs it runs at once."""

    gpus_per_trial: UnitInterval | None = None  # None is written `auto`: see `get_worker_resources`
    cpus_per_trial: PositiveInt = 1
    jobs_per_worker: Annotated[int, Interval(ge=1, le=32)] = 1  # PyTorch has 32 distinct CUDA streams

    def __post_init__(self) -> None:
        validate_ranges(self)


@dataclass(frozen=True, kw_only=True)
class TrackingSettings:
    upload_images: bool = False  # to the store at MLFLOW_TRACKING_URI; the sweep's own store always has them


def _create_default_search() -> dict[str, Domain]:
    return {
        "w": Range(low=1e-3, high=10, log=True),
        "alpha": Range(low=1e-2, high=1, log=True),
        "eve_snr_db": Range(low=5, high=25),
        "eves": [1, 2, 3],
        SIGNAL_SHARE_PARAM: Range(low=3e-4, high=1, log=True),
    }


@dataclass(frozen=True, kw_only=True)
class Spec:
    """The definition of a sweep. Every field has a default."""

    data: DataSettings = field(default_factory=DataSettings)
    link: LinkSettings = field(default_factory=LinkSettings)
    threats: dict[str, Threat] = field(default_factory=lambda: {"expected": Threat()})
    objective: str | None = None
    model: ModelSettings = field(default_factory=ModelSettings)
    training: TrainingSettings = field(default_factory=TrainingSettings)
    audit: AuditSettings = field(default_factory=AuditSettings)
    search: dict[str, Domain] = field(default_factory=_create_default_search)
    sampler: Literal["hypervolume", "tpe", "gp", "nsga2", "random", "grid"] | ClassName = "hypervolume"
    include: list[Params] = field(default_factory=list)
    baselines: dict[str, str] = field(default_factory=dict)  # the directories of bundles, by name
    replicates: Annotated[int, Interval(ge=0, le=100)] = 0  # further seeds for each trial on a front
    metrics: tuple[Literal["psnr", "ms_ssim", "lpips"] | ClassName, ...] = ()
    quality_metric: str = "ssim"
    min_ssim: UnitInterval = 0.0  # the search aims above it, and a trial below it gets no full audit
    trials: Annotated[int, Interval(ge=1, le=100_000)] = 24
    seed: Annotated[int, Interval(ge=0, le=2**31)] = 0
    resources: Resources = field(default_factory=Resources)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)

    def __post_init__(self) -> None:
        validate_ranges(self)
        if not self.threats:
            raise ValueError("threats: must name at least one threat")
        if self.objective_threat not in self.threats:
            problem = f"no threat is called {self.objective!r}" if self.objective else "is required for several threats"
            raise ValueError(f"objective: {problem}. {format_suggestion(self.objective_threat, self.threats)}")
        if len(self.extra_metrics) < len(set(self.metrics) - {"psnr"}):
            raise ValueError("metrics: two classes have the same name")
        if self.quality_metric_name not in (names := [*STANDARD_METRICS, *self.extra_metrics]):
            suggestion = format_suggestion(self.quality_metric_name, names)
            raise ValueError(f"quality_metric: must be ssim, psnr or one of `metrics`. {suggestion}")
        if self.sampler == "grid" and (ranges := [name for name, d in self.search.items() if isinstance(d, Range)]):
            raise ValueError(f"search.{ranges[0]}: must be a list of choices, because the sampler is grid")
        for name in chain(self.search, *self.include) if self.model.weights else ():
            if name.startswith(("model.", "link.scheme.")) and not name.startswith(
                ("model.adversary", SIGNAL_SHARE_PARAM)
            ):
                raise ValueError(f"model.weights: fit only one architecture, so {name} cannot vary")
        for name in self.training.secret_weights:
            if name not in self.data.secret_names:
                suggestion = format_suggestion(name, self.data.secret_names)
                raise ValueError(f"training.secret_weights: no secret is called {name!r}. {suggestion}")

    @property
    def objective_threat(self) -> str:
        """The name of the threat whose leakage the search minimises."""
        return self.objective or (next(iter(self.threats)) if len(self.threats) == 1 else "expected")

    @property
    def extra_metrics(self) -> dict[str, str]:
        """The kinds of `metrics` that are not measured anyway, by their names in results."""
        return {kind.rpartition(":")[2]: kind for kind in self.metrics if kind not in STANDARD_METRICS}

    @property
    def quality_metric_name(self) -> str:
        return self.quality_metric.rpartition(":")[2]

    @property
    def wiretaps(self) -> dict[str, WiretapChannel]:
        """The wiretap channel of each threat."""
        return {name: threat.to_wiretap(self.link.channel) for name, threat in self.threats.items()}

    @property
    def distinct_wiretaps(self) -> dict[str, WiretapChannel]:
        """`wiretaps` without duplicates, which share their audits."""
        return dict({wiretap.identity: (name, wiretap) for name, wiretap in self.wiretaps.items()}.values())

    @property
    def channels(self) -> list[ChannelSettings]:
        """The link's channel, followed by the channel of each threat."""
        return [self.link.channel, *(wiretap.channel for wiretap in self.wiretaps.values())]

    @property
    def trial_count(self) -> int:
        """The number of candidates to train. Without a search or with a grid, it may be below `trials`."""
        if not self.training.steps:
            return 1
        if self.search and self.sampler != "grid":
            return self.trials
        choices = {name: set(domain) for name, domain in self.search.items() if isinstance(domain, list)}
        grid_size = math.prod(map(len, choices.values())) if choices else 0
        included = [params for index, params in enumerate(self.include) if params not in self.include[:index]]
        off_grid = [
            p for p in included if not (grid_size and p.keys() == choices.keys() and all(p[k] in choices[k] for k in p))
        ]
        return min(self.trials, 1 + grid_size + len(off_grid))

    @property
    def custom_classes(self) -> set[str]:
        values = [value for name, value in self._list_param_values() if _holds_class(name)] + list(self.metrics)
        return list_class_names(*self._list_class_sections()) | {str(value) for value in values if is_class_name(value)}

    @property
    def argument_paths(self) -> set[str]:
        """The paths in the `args` of custom classes."""
        values = (str(value) for name, value in self._list_param_values() if ".args." in name)
        return list_argument_paths(*self._list_class_sections()) | set(filter(is_absolute_path, values))

    def _list_class_sections(self) -> list[object]:
        return [self.link, self.model, self.training, *self.threats.values(), *self.audit.attackers]

    def _list_param_values(self) -> list[tuple[str, ParamValue]]:
        """Return the name and the value of each choice of the search, and of each included parameter."""
        choices = [
            (name, value) for name, domain in self.search.items() if isinstance(domain, list) for value in domain
        ]
        return choices + [item for params in self.include for item in params.items()]

    @property
    def runs_user_code(self) -> bool:
        return bool(self.custom_classes) or self.data.runs_code or is_class_name(self.sampler)

    def build_trial_config(self, params: Params | None = None) -> TrialConfig:
        """Return this spec's configuration, with the fields in `params` replaced."""
        config = TrialConfig(link=self.link, model=self.model, training=self.training, seed=self.seed)
        for name, value in (params or {}).items():
            config = _replace_field(config, qualify_param(name).split("."), value)
        return _CONFIG_ADAPTER.validate_python(_CONFIG_ADAPTER.dump_python(config, warnings=False))


def _holds_class(param_name: str) -> bool:
    return param_name.rpartition(".")[2] in CLASS_FIELDS and ".args." not in param_name


def qualify_param(name: str) -> str:
    """Return a parameter's full dotted name: `w` is short for `training.w`."""
    return name if name.partition(".")[0] in {item.name for item in fields(Spec)} else f"training.{name}"


def shorten_param(name: str) -> str:
    return qualify_param(name).removeprefix("training.")


def _replace_field(settings: Any, field_path: list[str], value: ParamValue) -> Any:
    name, *subpath = field_path
    if isinstance(settings, dict):
        return settings | {name: _replace_field(settings.get(name, {}), subpath, value) if subpath else value}
    if not is_dataclass(settings) or isinstance(settings, type):
        raise ValueError(f"{name}: belongs to a class that the spec does not name")
    return replace(settings, **{name: _replace_field(getattr(settings, name), subpath, value) if subpath else value})


SPEC_ADAPTER = TypeAdapter(Spec)
_CONFIG_ADAPTER = TypeAdapter(TrialConfig)
