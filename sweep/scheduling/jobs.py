"""The units of work in a sweep. A job is finished when the file at its `output_key` exists."""

from dataclasses import dataclass

from funnel.audit.settings import AuditSettings, WiretapChannel
from funnel.sweep.state import paths
from funnel.sweep.state.records import Trial
from funnel.training.settings import TrialConfig


@dataclass(frozen=True)
class ClassifierJob:
    """Trains the classifier of one secret, which all audits share."""

    secret_index: int
    steps: int

    @property
    def prefix(self) -> str:
        return paths.get_classifier_prefix(self.secret_index, self.steps)

    @property
    def output_key(self) -> str:
        return paths.get_weights_key(self.prefix)

    def __str__(self) -> str:
        return "the audit's classifier"


@dataclass(frozen=True)
class PretrainJob:
    """Trains an undefended link for the trials whose architecture differs from the spec's."""

    prefix: str
    config: TrialConfig

    @property
    def output_key(self) -> str:
        return paths.get_weights_key(self.prefix)

    def __str__(self) -> str:
        return "pretraining"


@dataclass(frozen=True)
class TrainJob:
    """Trains a trial's link unless it is a baseline, and measures the quality of Bob's images."""

    trial: Trial

    @property
    def prefix(self) -> str:
        return paths.get_trial_prefix(self.trial.number)

    @property
    def output_key(self) -> str:
        return paths.get_result_key(self.trial.number)

    def __str__(self) -> str:
        return f"trial {self.trial.number}"


@dataclass(frozen=True)
class MetricsJob:
    """Measures Bob's images with some `kinds` of the spec's `metrics`."""

    trial: Trial
    kinds: tuple[str, ...]

    @property
    def prefix(self) -> str:
        return paths.get_trial_prefix(self.trial.number)

    @property
    def output_key(self) -> str:
        return paths.get_metrics_key(self.trial.number, self.kinds)

    def __str__(self) -> str:
        return f"metrics of trial {self.trial.number}"


@dataclass(frozen=True)
class AuditJob:
    """Audits a trial's link with one set of attackers, and writes a record for each of `wiretaps`."""

    trial: Trial
    wiretaps: tuple[WiretapChannel, ...]
    settings: AuditSettings
    confirmation_round: int = 0
    previous_audit_keys: tuple[str, ...] = ()  # it continues the first of these whose attackers are stored

    @property
    def prefix(self) -> str:
        return paths.get_trial_prefix(self.trial.number)

    @property
    def record_keys(self) -> list[str]:
        return [
            paths.get_audit_key(self.trial.number, w, self.settings, self.confirmation_round) for w in self.wiretaps
        ]

    @property
    def output_key(self) -> str:
        return self.record_keys[-1]

    def __str__(self) -> str:
        return f"{'confirmation' if self.confirmation_round else 'audit'} of trial {self.trial.number}"


type Job = ClassifierJob | PretrainJob | TrainJob | MetricsJob | AuditJob
