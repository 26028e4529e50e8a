"""Parses durations as users type them."""

import re

from funnel.core.errors import InputError

SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> float:
    """Return the seconds in a duration such as `1h30m`."""
    if not re.fullmatch(r"(\d*\.?\d+ ?[smhd] ?)+", text.lower()):
        raise InputError(f"`time_limit`: must be a duration such as 90s, 30m or 8h, not {text!r}")
    parts = re.findall(r"(\d*\.?\d+) ?([smhd])", text.lower())
    return sum(float(count) * SECONDS_BY_UNIT[unit] for count, unit in parts)
