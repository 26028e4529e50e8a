"""The search space as Optuna distributions, and the mapping between their values and the unit interval."""

import math
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from funnel.sweep.spec.model import Domain, ParamValue, Range, Spec, qualify_param
from funnel.sweep.spec.shorthand import get_field_type

type SearchSpace = dict[str, BaseDistribution]


def build_search_space(spec: Spec) -> SearchSpace:
    return {name: _build_distribution(name, domain) for name, domain in spec.search.items()}


def _build_distribution(name: str, domain: Domain) -> BaseDistribution:
    if not isinstance(domain, Range):
        return CategoricalDistribution(domain)
    field_type = get_field_type(Spec, qualify_param(name).split("."), name)
    if field_type is int or (field_type is Any and isinstance(domain.low, int) and isinstance(domain.high, int)):
        return IntDistribution(int(domain.low), int(domain.high), log=domain.log)
    return FloatDistribution(domain.low, domain.high, log=domain.log)


def is_in_domain(value: ParamValue, domain: Domain) -> bool:
    if isinstance(domain, Range):
        return isinstance(value, int | float) and domain.low <= value <= domain.high
    return value in domain


def decode_quantile(distribution: Any, quantile: float) -> Any:
    """Return the value at `quantile` of `distribution`. A quantile outside [0, 1] gives the nearer bound."""
    if isinstance(distribution, CategoricalDistribution):
        choice_count = len(distribution.choices)
        return distribution.choices[max(0, min(int(quantile * choice_count), choice_count - 1))]
    low, high = distribution.low, distribution.high
    value = low * (high / low) ** quantile if distribution.log else low + quantile * (high - low)
    value = min(max(value, low), high)
    return round(value) if isinstance(distribution, IntDistribution) else value


def encode_value(distribution: Any, value: Any) -> list[float]:
    """Return features in [-0.5, 0.5] for a `value` of `distribution`. They are zero if `value` is None."""
    if isinstance(distribution, CategoricalDistribution):
        return [0.5 * (value == choice) for choice in distribution.choices]
    if value is None or distribution.single():
        return [0.0]
    transform = math.log if distribution.log else float
    low, high, value = map(transform, (distribution.low, distribution.high, max(value, distribution.low)))
    return [min((value - low) / (high - low), 1) - 0.5]
