"""The objectives of trained trials on the search split, from which the search and the audit policy decide."""

from dataclasses import dataclass
from typing import Self

from funnel.audit.results import Quality
from funnel.sweep.analysis.metrics import aggregate_leakage, build_quality_metrics
from funnel.sweep.analysis.quality_axis import QualityAxis
from funnel.sweep.state.records import SweepMetadata
from funnel.sweep.state.repository import SweepState, TrialState


@dataclass(frozen=True)
class TrialObjectives:
    """Until `is_fully_audited`, the leakage can still rise."""

    quality_score: float
    ssim: float
    leakage_fractions: dict[tuple[str, str], float]  # of H(S), by threat and secret
    is_fully_audited: bool
    is_conclusive: bool = True

    @classmethod
    def from_trial(cls, trial_state: TrialState, quality: Quality, metadata: SweepMetadata) -> Self:
        spec = metadata.spec
        wiretaps, audits = spec.wiretaps, trial_state.list_audits(spec.audit)
        leakages = {
            (threat, secret): leakage
            for threat, wiretap in wiretaps.items()
            for secret, leakage in aggregate_leakage(audits, wiretap, "search").items()
        }
        return cls(
            quality_score=QualityAxis.from_metadata(metadata).get_score(build_quality_metrics(quality)),
            ssim=quality.ssim.value,
            leakage_fractions={key: leakage.leakage_fraction for key, leakage in leakages.items()},
            is_fully_audited=all(trial_state.find_audit_key(wiretap, spec.audit) for wiretap in wiretaps.values()),
            is_conclusive=all(leakage.conclusive for leakage in leakages.values()),
        )

    def dominates(self, other: Self) -> bool:
        """Return whether this trial is conclusive, and at least as good in quality and for every threat and secret."""
        return (
            self.is_conclusive
            and self.quality_score >= other.quality_score
            and all(fraction <= other.leakage_fractions.get(key, 0) for key, fraction in self.leakage_fractions.items())
        )


class ObjectiveCache:
    """Recomputes a trial's objectives only when its records change, so that scheduling stays fast in a large sweep."""

    def __init__(self, state: SweepState):
        self._state = state
        self._sources: dict[int, TrialState] = {}
        self._objectives: dict[int, TrialObjectives] = {}

    def get_objectives(self) -> dict[int, TrialObjectives]:
        """Return the objectives of each trial whose quality is known, by its number."""
        for number, trial_state in self._state.trials.items():
            if self._sources.get(number) is not trial_state:
                self._sources[number] = trial_state
                if quality := trial_state.get_quality("search", self._state.spec):
                    self._objectives[number] = TrialObjectives.from_trial(trial_state, quality, self._state.metadata)
        return self._objectives
