"""Creates trials, and chooses the weights that they start from. No other module writes a new trial."""

import math
from collections.abc import Iterator

from funnel.channels.settings import LinkSettings
from funnel.core.custom import get_basename, rename_classes
from funnel.sweep.analysis.quality_axis import QualityAxis
from funnel.sweep.scheduling.cost_model import estimate_training_cost
from funnel.sweep.scheduling.jobs import AuditJob, Job, MetricsJob, TrainJob
from funnel.sweep.scheduling.replication import build_next_replicate
from funnel.sweep.scheduling.scheduler import JobScheduler
from funnel.sweep.search.prior import UNDEFENDED_POINT
from funnel.sweep.search.study import TrialObservation, suggest_params
from funnel.sweep.spec.model import Params
from funnel.sweep.state import paths
from funnel.sweep.state.records import Baseline, Trial, TrialOrigin
from funnel.sweep.state.repository import TrialState
from funnel.sweep.state.serialization import compute_digest
from funnel.training.settings import TrialConfig

MAX_FROM_SCRATCH_FRACTION = 1 / 3  # of the trials; they start before the undefended link is trained


class TrialFactory:
    """Creates the undefended trial first, then the spec's `include` trials, searched ones, baselines and replicates."""

    def __init__(self, scheduler: JobScheduler):
        self.scheduler, self.state, self.spec = scheduler, scheduler.state, scheduler.spec
        self.max_trials_before_classifiers = math.inf  # of searched trials, which no audit can guide until then

    def create_next_trial(self) -> Trial | None:
        """Write and return one more trial, or return None if the sweep has enough or must wait for results."""
        if trial := self._create_candidate():
            return trial
        if baselines := self.state.list_missing_baselines():
            return self._write_baseline_trial(baselines[0])
        if not self.spec.replicates or any(map(self._can_change_front, self.scheduler.iterate_pending_jobs())):
            return None
        if replicate := build_next_replicate(self.state):
            self.state.write_record(paths.get_trial_key(replicate.number), replicate)
        return replicate

    def _can_change_front(self, job: Job) -> bool:
        if isinstance(job, MetricsJob):
            return job.trial.is_candidate and self.spec.extra_metrics.get(self.spec.quality_metric_name) in job.kinds
        return isinstance(job, TrainJob | AuditJob) and job.trial.is_candidate

    def _create_candidate(self) -> Trial | None:
        trials, spec = self.state.trials.values(), self.spec
        if self.state.candidate_count >= spec.trials:
            return None
        if (undefended := self.find_undefended_trial()) is None:
            prefix = spec.model.weights_digest and paths.get_imported_weights_prefix(spec.model.weights_digest)
            return self._write_trial("undefended", {"w": 0.0}, spec.build_trial_config().to_undefended(), prefix)
        if not spec.training.steps:
            return None
        included = [t.trial.params for t in trials if t.trial.origin == "include" and self._is_current(t)]
        if missing := [params for params in spec.include if params not in included]:
            return self._write_fine_tuning_trial("include", missing[0], undefended)

        searched_count = sum(trial_state.trial.origin == "search" for trial_state in trials)
        is_pretraining = spec.training.pretrain_steps > 0 and not spec.model.weights and not undefended.is_trained
        if not spec.search or (is_pretraining and searched_count >= int(spec.trials * MAX_FROM_SCRATCH_FRACTION)):
            return None
        if searched_count >= self.max_trials_before_classifiers and self.scheduler.list_pending_classifier_jobs():
            return None
        params = suggest_params(spec, self.state.metadata.data.mean_image_ssim, list(self._iterate_observations()))
        if params is None:
            return None
        config = spec.build_trial_config(params)
        if not is_pretraining or not config.training.steps:
            return self._write_fine_tuning_trial("search", params, undefended)
        # A worker is idle, so this trial starts from random weights, and trains for the time that it would have waited.
        cost_ratio = estimate_training_cost(undefended.trial.recipe.training) / estimate_training_cost(config.training)
        config = config.replace_training(steps=round(config.training.steps * (1 + cost_ratio)))
        return self._write_trial("search", params, config, None)

    def find_undefended_trial(self) -> TrialState | None:
        """Return the undefended trial that has the spec's current architecture, if there is one."""
        architecture = _compute_architecture_digest(self.spec.build_trial_config())
        for trial_state in self.state.trials.values():
            trial = trial_state.trial
            if (
                trial.origin == "undefended"
                and _compute_architecture_digest(trial.recipe) == architecture
                and self._is_current(trial_state)
            ):
                return trial_state
        return None

    def _is_current(self, trial_state: TrialState) -> bool:
        """Return False for a failed trial whose configuration the spec has changed since, so that it is retried."""
        if not trial_state.failure:
            return True
        trial = trial_state.trial
        if trial.origin == "undefended":
            return trial.recipe == self.spec.build_trial_config().to_undefended()
        return trial.recipe == self.spec.build_trial_config(trial.params)

    def _iterate_observations(self) -> Iterator[TrialObservation]:
        objectives, objective_threat = self.scheduler.objective_cache.get_objectives(), self.spec.objective_threat
        candidates = {number: t for number, t in self.state.trials.items() if t.trial.is_candidate}
        best_score = max((objectives[n].quality_score for n in candidates if n in objectives), default=0)
        for number, trial_state in candidates.items():
            params = {} if trial_state.trial.origin == "undefended" else trial_state.trial.params
            if trial := objectives.get(number):
                fractions = (
                    value for (threat, _), value in trial.leakage_fractions.items() if threat == objective_threat
                )
                yield TrialObservation(
                    params,
                    self._scale_to_ssim(trial.quality_score, best_score),
                    max(fractions, default=None) if trial.is_conclusive else None,
                )
            elif not trial_state.failure:
                yield TrialObservation(params)
            elif params:
                yield TrialObservation(params, 0.0, 1.0)  # the worst point, so that the search avoids these parameters

    def _scale_to_ssim(self, score: float, best_score: float) -> float:
        """Map a quality score linearly to the range of SSIM, which the sampler assumes."""
        axis, min_ssim = QualityAxis.from_metadata(self.state.metadata), self.state.metadata.data.mean_image_ssim
        if axis.name == "ssim":
            return score
        min_score, max_ssim = axis.reference_point[0], UNDEFENDED_POINT[0]
        return min_ssim + (max_ssim - min_ssim) * (score - min_score) / (abs(best_score - min_score) or 1)

    def _write_baseline_trial(self, baseline: Baseline) -> Trial:
        link = LinkSettings(channel=self.spec.link.channel, bob_snr_db=self.spec.link.bob_snr_db)
        config = TrialConfig(link=link, seed=self.spec.seed).replace_training(steps=0, w=0.0)
        return self._write_trial("baseline", baseline.params, config, paths.get_baseline_prefix(baseline.digest))

    def _write_fine_tuning_trial(self, origin: TrialOrigin, params: Params, undefended: TrialState) -> Trial:
        config = self.spec.build_trial_config(params)
        architecture = _compute_architecture_digest(config)
        if not config.starts_from_undefended_link:
            initial_weights_prefix = None
        elif architecture == _compute_architecture_digest(undefended.trial.recipe):
            initial_weights_prefix = paths.get_trial_prefix(undefended.trial.number)
        else:
            initial_weights_prefix = paths.get_pretraining_prefix(architecture)
        return self._write_trial(origin, params, config, initial_weights_prefix)

    def _write_trial(
        self, origin: TrialOrigin, params: Params, config: TrialConfig, initial_weights_prefix: str | None
    ) -> Trial:
        number = self.state.next_trial_number
        trial = Trial(number=number, origin=origin, params=params, recipe=config, start=initial_weights_prefix)
        self.state.write_record(paths.get_trial_key(number), trial)
        return trial


def _compute_architecture_digest(config: TrialConfig) -> str:
    """Return a hash that is equal for links whose weights are interchangeable."""
    config = rename_classes(config, get_basename)
    scheme, model = config.link.scheme, config.model
    return compute_digest(model.link_networks, model.weights_digest, scheme.kind, scheme.pilots, scheme.args)
