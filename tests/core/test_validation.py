import math
from dataclasses import dataclass, field

import pytest

from funnel.core.validation import NonNegativeFloat, PositiveInt, UnitInterval, validate_ranges


@dataclass(frozen=True)
class ExampleSettings:
    count: PositiveInt = 1
    fraction: UnitInterval = 0.5
    limit: PositiveInt | None = None
    size: PositiveInt | tuple[PositiveInt, ...] = 1
    weights: dict[str, NonNegativeFloat] = field(default_factory=dict)
    offset: int = 0


@pytest.mark.parametrize(
    ("name", "valid_value", "invalid_value", "message"),
    [
        ("count", 1, 0, "greater than or equal to 1, not 0"),
        ("fraction", 0, -0.01, "greater than or equal to 0, not -0.01"),
        ("fraction", 1, 1.01, "less than or equal to 1, not 1.01"),
        ("fraction", 0.5, math.nan, "greater than or equal to 0, not nan"),
        ("limit", None, 0, "greater than or equal to 1, not 0"),
        ("size", 1, 0, "greater than or equal to 1, not 0"),
        ("size", (2, 1), (2, 0), "greater than or equal to 1, not 0"),
        ("size", [2, 1], [2, 0], "greater than or equal to 1, not 0"),
        ("weights", {"a": 1, "b": 0}, {"a": 1, "b": -1}, "greater than or equal to 0, not -1"),
    ],
)
def test_value_is_rejected_only_outside_its_range(name, valid_value, invalid_value, message):
    validate_ranges(ExampleSettings(**{name: valid_value}, offset=-1))
    with pytest.raises(ValueError, match=f"^{name}: must be {message}$"):
        validate_ranges(ExampleSettings(**{name: invalid_value}))
