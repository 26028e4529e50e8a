"""Builds the jobs of a confirmation audit, which both `pick` and a sweep's driver run."""

from funnel.audit.settings import DEFAULT_AUDIT, WiretapChannel
from funnel.sweep.analysis.convergence import is_finished, list_rounds
from funnel.sweep.scheduling.jobs import AuditJob
from funnel.sweep.spec.model import Spec
from funnel.sweep.state.repository import TrialState


def build_confirmation_job(trial_state: TrialState, wiretap: WiretapChannel, spec: Spec) -> AuditJob | None:
    """Return the trial's next round under `wiretap`, or None if it has finished or has reached `audit.max_steps`."""
    rounds = list_rounds(trial_state.list_audits(spec.audit), wiretap)
    settings = spec.audit.to_confirmation(len(rounds) + 1)
    if settings is None or all(is_finished(rounds, secret) for secret in spec.data.secret_names):
        return None
    round_keys = trial_state.list_round_keys(wiretap, spec.audit)
    previous_keys = tuple(round_keys[-1:]) or trial_state.list_continuable_audit_keys(wiretap, DEFAULT_AUDIT)
    return AuditJob(trial_state.trial, (wiretap,), settings, len(rounds) + 1, previous_keys)
