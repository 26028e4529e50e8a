import pytest

from funnel.audit.settings import AttackerSettings, AuditSettings

WEAK = AuditSettings(
    attackers=(AttackerSettings(kind="reconstructor", steps=3), AttackerSettings(kind="resnet18", steps=5)),
    steps=3,
    classifier_steps=3,
)


@pytest.mark.parametrize("settings", [WEAK, AuditSettings(), AuditSettings(steps=5000)])
def test_each_confirmation_round_doubles_a_budget_that_covers_the_default_and_the_spec(settings):
    first, second = settings.to_confirmation(1), settings.to_confirmation(2)
    assert first.covers(AuditSettings())
    assert first.covers(settings)
    assert [attacker.steps for attacker in second.attackers] == [2 * attacker.steps for attacker in first.attackers]
    assert len({attacker.kind for attacker in first.attackers}) == len(first.attackers)


def test_max_steps_limits_the_rounds_and_small_audit_steps_do_not():
    def count_rounds(settings):
        return sum(settings.to_confirmation(number) is not None for number in range(1, 20))

    assert count_rounds(WEAK) == count_rounds(AuditSettings()) == 6
    assert count_rounds(AuditSettings(max_steps=2400)) == 3
