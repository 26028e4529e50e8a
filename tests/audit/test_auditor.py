"""An audit that resumes from a checkpoint equals an uninterrupted one."""

import pytest
from task_fixtures import DROPOUT_ATTACKER, clear_durations, make_config, resume_task, run_with_checkpoints

from funnel.audit.auditor import AuditCondition, LeakageAuditor
from funnel.audit.classifier import ClassifierTrainer
from funnel.audit.settings import AttackerSettings, AuditSettings, Threat
from funnel.channels.settings import ChannelSettings
from funnel.data.loader import load_dataset
from funnel.data.settings import DataSettings
from funnel.models.device import CPU
from funnel.models.weights import serialize_weights
from funnel.training.checkpoint import deserialize_state
from funnel.training.task import run_task
from funnel.training.trainer import Trainer

# For two threats, the stages have 6, 20 and 20 steps. An attacker is validated after step 16 and at her end.
SETTINGS = AuditSettings(attackers=(AttackerSettings(kind="reconstructor", steps=14), DROPOUT_ATTACKER), steps=16)
TOTAL_STEPS = 46
CHECKPOINT_STEPS = {
    "inside the reconstruction stage": 4,
    "inside the first attack stage, after a validation": 23,
    "between two stages": 26,
    "inside the second attack stage, with one attacker finished": 45,
    "before scoring": TOTAL_STEPS,
}


@pytest.fixture(scope="module")
def create_auditor():
    """A function that creates a small audit of two secrets under two threats."""
    dataset = load_dataset(DataSettings(secret=("tint", "digit"), limit=300))
    link = run_task(Trainer(make_config(steps=10, w=0), dataset, CPU)).link
    classifier_weights = [run_task(ClassifierTrainer(dataset, index, 2, CPU)) for index in range(2)]
    channel = ChannelSettings()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("funnel.audit.auditor.BATCH_SIZE", 16)
        patch.setattr("funnel.audit.settings.MIN_RECEPTIONS", 1)
        yield lambda snrs_db=(15, 5): LeakageAuditor(
            link,
            conditions=[AuditCondition(channel, Threat(eve_snr_db=snr).to_wiretap(channel)) for snr in snrs_db],
            dataset=dataset,
            settings=SETTINGS,
            classifier_weights=classifier_weights,
            device=CPU,
            seed=3,
        )


@pytest.fixture(scope="module")
def uninterrupted_audit(create_auditor):
    """The finished auditor, its result, and its checkpoints by step."""
    auditor = create_auditor()
    return auditor, *run_with_checkpoints(auditor, CHECKPOINT_STEPS.values())


def serialize_networks(auditor):
    return [serialize_weights(trainer.network) for stage in auditor.stages for trainer in stage]


@pytest.mark.parametrize("step", CHECKPOINT_STEPS.values(), ids=CHECKPOINT_STEPS)
def test_resumed_audit_ends_with_the_same_weights_and_scores(create_auditor, uninterrupted_audit, step):
    expected_auditor, expected_result, checkpoints = uninterrupted_audit
    auditor = create_auditor()
    result, step_count = resume_task(auditor, checkpoints[step])
    assert step_count == TOTAL_STEPS - step
    assert [attack.secret for attack in result[0].attacks] == ["tint"] * 3 + ["digit"] * 3
    assert serialize_networks(auditor) == serialize_networks(expected_auditor)
    assert clear_durations(result) == clear_durations(expected_result)


def test_validation_set_that_is_too_large_to_cache_gives_the_same_bits(
    create_auditor, uninterrupted_audit, monkeypatch
):
    monkeypatch.setattr("funnel.audit.held_out.MAX_CACHED_VALUES_PER_RECEPTION", 0)
    trainer, auditor = uninterrupted_audit[0].attack_stages[0][0], create_auditor()
    bits = auditor.scorers[0].compute_validation_bits(trainer.network, auditor.validation_set)
    assert bits == max(trainer.validation_bits)


def test_checkpoint_of_other_threats_is_ignored(create_auditor, uninterrupted_audit):
    auditor = create_auditor(snrs_db=(15, 5, 25))
    auditor.load_state_dict(deserialize_state(uninterrupted_audit[2][TOTAL_STEPS]))
    assert auditor.progress == 0
