from pkgutil import resolve_name
from typing import get_args, get_type_hints

import pytest

from funnel.channels.schemes import Scheme, build_scheme
from funnel.channels.settings import SCHEME_TRAITS, LinkSettings, SchemeSettings


def test_bandwidth_ratio_counts_complex_symbols():
    assert LinkSettings(bandwidth_ratio=1 / 3).count_symbols((3, 32, 32)) == 1024


def test_scheme_traits_have_exactly_the_kinds_of_the_settings():
    assert set(SCHEME_TRAITS) == set(get_args(get_args(get_type_hints(SchemeSettings)["kind"])[0]))


@pytest.mark.parametrize("kind", SCHEME_TRAITS)
def test_entry_point_resolves_to_a_concrete_scheme(kind):
    scheme = build_scheme(LinkSettings(scheme=SchemeSettings(kind=kind)), 72)
    assert isinstance(scheme, Scheme)
    assert type(scheme) is resolve_name(SCHEME_TRAITS[kind].entry_point)
