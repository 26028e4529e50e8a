"""Parses YAML 1.2, in which `1e-3` is a number, `no` is a string and a duplicate key is an error."""

from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from funnel.core.errors import InputError

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 200_000  # with aliases expanded


def parse_yaml(text: str, location: str) -> Any:
    """Return the value of `text`. `location` names its origin in error messages."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{location}: exceeds the limit of {MAX_CHARACTERS:,} characters")
    try:
        depth = 0
        for event in YAML(typ="safe", pure=True).parse(text):
            depth += isinstance(event, events.CollectionStartEvent) - isinstance(event, events.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise InputError(f"{location}, line {event.start_mark.line + 1}: nested over {MAX_DEPTH} levels deep")
        value = YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{location}{line}: {getattr(error, 'problem', None) or error}") from error
    _validate_value_count(value, location)
    return value


def _validate_value_count(value: Any, location: str) -> None:
    """A few lines of aliases can expand to billions of values, or form a cycle."""
    stack = [value]
    for _ in range(MAX_VALUES):
        if not stack:
            return
        if isinstance(item := stack.pop(), dict | list):
            stack += item.values() if isinstance(item, dict) else item
    raise InputError(f"{location}: expands to over {MAX_VALUES:,} values")
