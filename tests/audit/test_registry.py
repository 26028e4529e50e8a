import inspect
from pkgutil import resolve_name

import pytest

from funnel.audit.registry import BUILT_IN_ATTACKERS, CUSTOM_ATTACKER

ATTACKER_KINDS = BUILT_IN_ATTACKERS | {"custom": CUSTOM_ATTACKER}


@pytest.mark.parametrize("kind", ATTACKER_KINDS)
def test_entry_point_resolves_to_the_builder_of_its_kind(kind):
    builder = resolve_name(ATTACKER_KINDS[kind].entry_point)
    assert builder.__name__ == f"build_{kind}"
    assert list(inspect.signature(builder).parameters) == ["settings", "context"]
