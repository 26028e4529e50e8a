"""Chooses the next job from the files that the sweep state is missing. It writes nothing.

Starting, resuming and extending a sweep are therefore the same operation.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from funnel.audit.settings import AuditSettings, group_wiretaps
from funnel.sweep.analysis.objectives import ObjectiveCache
from funnel.sweep.scheduling.audit_policy import AuditDecision, decide_audit, is_quick_audit_economical
from funnel.sweep.scheduling.confirmation import build_confirmation_job
from funnel.sweep.scheduling.jobs import AuditJob, ClassifierJob, Job, MetricsJob, PretrainJob, TrainJob
from funnel.sweep.scheduling.replication import count_missing_replicates
from funnel.sweep.state import paths
from funnel.sweep.state.records import Trial
from funnel.sweep.state.repository import SweepState


class JobScheduler:
    """Schedules the jobs of the trials in `state`. Those in `forced_audits` get the full audit and the confirmation."""

    def __init__(self, state: SweepState, forced_audits: Collection[int] = ()):
        self.state, self.spec, self.forced_audits = state, state.spec, forced_audits
        self.objective_cache = ObjectiveCache(state)
        self._skipped_trials: set[int] = set()  # a skip is final, because a trial's leakage can only rise

    def find_next_job(self, excluded_keys: Collection[str] = ()) -> Job | None:
        """Return the most urgent job that has its inputs, and whose `output_key` is not in `excluded_keys`."""
        for job in self.iterate_pending_jobs():
            if self._has_inputs(job) and not any(key in excluded_keys for key in self._list_conflicting_keys(job)):
                return job
        return None

    def iterate_pending_jobs(self) -> Iterator[Job]:
        """Yield the jobs that the existing trials still need, the most urgent first."""
        untrained = [trial_state.trial for trial_state in self.state.trials.values() if trial_state.result is None]
        yield from (TrainJob(trial) for trial in untrained if trial.origin == "undefended")
        if self.state.trials:
            yield from self.list_pending_classifier_jobs()
        for trial in untrained:
            if trial.start and paths.is_pretraining_prefix(trial.start) and not self._has_initial_weights(trial):
                training = self.spec.build_trial_config().to_undefended().training
                yield PretrainJob(trial.start, replace(trial.recipe, training=training))
        for trial_state in self.state.trials.values() if self.spec.metrics else ():
            if trial_state.is_trained and (kinds := trial_state.list_missing_metrics(self.spec)):
                yield MetricsJob(trial_state.trial, kinds)
        yield from self._iterate_audit_jobs()
        yield from self._iterate_confirmation_jobs()
        yield from (TrainJob(trial) for trial in untrained if trial.origin != "undefended")

    def is_sweep_finished(self) -> bool:
        return not self.count_missing_trials() and next(self.iterate_pending_jobs(), None) is None

    def count_missing_trials(self) -> int:
        """Return the number of trials that are still to be created. Replicates are known only after the search."""
        candidate_count = max(0, self.spec.trial_count - self.state.candidate_count)
        return len(self.state.list_missing_baselines()) + (candidate_count or count_missing_replicates(self.state))

    def list_pending_classifier_jobs(self, settings: AuditSettings | None = None) -> list[ClassifierJob]:
        """Return the jobs of the missing classifiers for an audit with `settings`, by default the spec's."""
        secret_indices = range(len(self.state.metadata.data.secrets))
        jobs = (ClassifierJob(index, (settings or self.spec.audit).classifier_steps) for index in secret_indices)
        return [job for job in jobs if job.output_key not in self.state.keys]

    def _iterate_audit_jobs(self) -> Iterator[AuditJob]:
        objectives, settings = self.objective_cache.get_objectives(), self.spec.audit
        undecided = [
            n for n, trial in objectives.items() if not trial.is_fully_audited and n not in self._skipped_trials
        ]
        if not undecided:
            return
        audited = [
            trial
            for n, trial in objectives.items()
            if trial.is_fully_audited and self.state.trials[n].trial.is_candidate
        ]
        is_quick_economical = is_quick_audit_economical(audited, len(self._skipped_trials))
        # The search creates the trials that add the most hypervolume first. The undefended link adds the least.
        for number in sorted(undecided, key=lambda n: (self.state.trials[n].trial.origin == "undefended", n)):
            trial_state = self.state.trials[number]
            trial = trial_state.trial
            missing = [w for w in self.spec.distinct_wiretaps.values() if not trial_state.find_audit_key(w, settings)]
            missing_quick = [w for w in missing if not trial_state.find_audit_key(w, settings.to_quick())]
            decision: AuditDecision = "full"
            is_replicated = trial.origin == "include" and self.spec.replicates
            if trial.origin in ("include", "search") and number not in self.forced_audits and not is_replicated:
                has_some_quick_audit = missing_quick != missing
                prefers_quick = is_quick_economical or trial.origin == "include" or has_some_quick_audit
                decision = decide_audit(
                    objectives[number],
                    audited,
                    min_ssim=self.spec.min_ssim,
                    prefers_quick=prefers_quick,
                    has_quick_audit=not missing_quick,
                )
            match decision:
                case "quick":
                    yield from (AuditJob(trial, group, settings.to_quick()) for group in group_wiretaps(missing_quick))
                case "full":
                    for group in group_wiretaps(missing):
                        previous_keys = trial_state.list_continuable_audit_keys(group[0], settings)
                        yield AuditJob(trial, group, settings, previous_audit_keys=previous_keys)
                case "skip":
                    self._skipped_trials.add(number)

    def _iterate_confirmation_jobs(self) -> Iterator[Job]:
        for trial_state in (self.state.trials[number] for number in self.forced_audits if number in self.state.trials):
            for wiretap in self.spec.distinct_wiretaps.values():
                is_audited = trial_state.is_trained and trial_state.find_audit_key(wiretap, self.spec.audit)
                if is_audited and (job := build_confirmation_job(trial_state, wiretap, self.spec)):
                    yield from self.list_pending_classifier_jobs(job.settings)
                    yield job

    def _has_inputs(self, job: Job) -> bool:
        if isinstance(job, TrainJob):
            return self._has_initial_weights(job.trial)
        return not (isinstance(job, AuditJob) and self.list_pending_classifier_jobs(job.settings))

    def _has_initial_weights(self, trial: Trial) -> bool:
        return (
            trial.start is None or trial.origin == "baseline" or paths.get_weights_key(trial.start) in self.state.keys
        )

    def _list_conflicting_keys(self, job: Job) -> list[str]:
        """Return the outputs of the jobs that must not run beside `job`: itself, and any audit of the same Eves."""
        if not isinstance(job, AuditJob) or job.confirmation_round:
            return [job.output_key]
        wiretaps = tuple(w for w in self.spec.wiretaps.values() if w.knows_channel == job.wiretaps[0].knows_channel)
        levels = self.spec.audit, self.spec.audit.to_quick()
        return [key for level in levels for key in AuditJob(job.trial, wiretaps, level).record_keys]
