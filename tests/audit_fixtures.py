"""Runs a whole audit in this process."""

from funnel.audit.auditor import AuditCondition, LeakageAuditor
from funnel.models.device import CPU
from funnel.sweep.analysis.metrics import aggregate_leakage
from funnel.training.task import run_task


def audit_link(link, dataset, wiretap, settings, classifier_weights):
    """Return the test split's leakage of the only secret of `dataset`. Bob has the Eves' kind of channel."""
    auditor = LeakageAuditor(
        link,
        conditions=[AuditCondition(wiretap.channel, wiretap)],
        dataset=dataset,
        settings=settings,
        classifier_weights=[classifier_weights],
        device=CPU,
    )
    (leakage,) = aggregate_leakage(run_task(auditor), wiretap, "test").values()
    return leakage
