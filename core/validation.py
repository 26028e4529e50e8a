"""Range checks for settings classes. A range is an `Annotated` type, so the spec's JSON schema has it too."""

import operator
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, get_args, get_type_hints

from annotated_types import Interval

PositiveInt = Annotated[int, Interval(ge=1)]
NonNegativeInt = Annotated[int, Interval(ge=0)]
NonNegativeFloat = Annotated[float, Interval(ge=0)]
UnitInterval = Annotated[float, Interval(ge=0, le=1)]

_COMPARISONS = {"ge": "greater than or equal to", "le": "less than or equal to"}


def validate_ranges(settings: object) -> None:
    """Raise `ValueError` if a field of the dataclass `settings`, or an item of a field, is NaN or out of range."""
    for name, interval in _list_ranges(type(settings)):  # type: ignore[arg-type]
        for value in _list_values(getattr(settings, name)):
            for comparison, description in _COMPARISONS.items():
                bound = getattr(interval, comparison)
                if bound is not None and not getattr(operator, comparison)(value, bound):
                    raise ValueError(f"{name}: must be {description} {bound}, not {value}")


@cache
def _list_ranges(settings_class: type) -> set[tuple[str, Interval]]:
    hints = get_type_hints(settings_class, include_extras=True)
    return {(name, interval) for name, hint in hints.items() for interval in _find_intervals(hint)}


def _find_intervals(hint: Any) -> Iterator[Interval]:
    for argument in get_args(hint):
        yield from [argument] if isinstance(argument, Interval) else _find_intervals(argument)


def _list_values(field_value: Any) -> list[Any]:
    match field_value:
        case None:
            return []
        case dict():
            return list(field_value.values())
        case tuple() | list():
            return list(field_value)
        case _:
            return [field_value]
