"""Converts records and settings to and from JSON."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from funnel.core.errors import InputError

_get_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def encode_json(value: Any) -> bytes:
    return _get_adapter(type(value)).dump_json(value, indent=1)


def decode_json[T](value_type: type[T], content: bytes, location: str) -> T:
    """Return the `value_type` in `content`. `location` names its file in error messages."""
    try:
        value: T = _get_adapter(value_type).validate_json(content)
    except ValidationError as error:
        raise InputError(f"{location} is corrupt: {error.errors()[0]['msg']}. Restore it, or delete it.") from None
    return value


def to_json_value(value: Any) -> Any:
    """Return `value` as dictionaries, lists and scalars."""
    return _get_adapter(type(value)).dump_python(value, mode="json")


def compute_digest(*values: Any) -> str:
    """Return a short hash of `values`. It includes fields at their defaults, which may change between releases."""
    text = json.dumps([to_json_value(value) for value in values], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]
