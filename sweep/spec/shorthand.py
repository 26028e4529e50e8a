"""Expands a spec as users write it to its long form, and rejects unknown field names."""

import math
from contextlib import suppress
from dataclasses import is_dataclass
from fractions import Fraction
from pathlib import PurePath
from types import FunctionType, NoneType, UnionType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

from funnel.core.custom import is_class_name
from funnel.core.errors import InputError, format_suggestion
from funnel.sweep.spec.class_names import get_import_name
from funnel.sweep.spec.model import SIGNAL_SHARE_PARAM, Spec, qualify_param, shorten_param

SEARCHABLE_PREFIXES = (
    "training.",
    "model.",
    "link.scheme.kind",
    "link.scheme.pilots",
    "link.scheme.args.",
    SIGNAL_SHARE_PARAM,
    "seed",
)
UNSEARCHABLE_FIELDS = (
    "training.pretrain_steps",
    "model.encoder.kind",
    "model.decoder.kind",
    "model.adversary.kind",
    "model.weights",
)


def expand_spec(raw_spec: dict[str, Any]) -> dict[str, Any]:
    """Return the long form of `raw_spec`, in which searched and included parameters have dotted names."""
    raw_spec = dict(raw_spec)
    if isinstance(raw_spec.get("search"), dict):
        raw_spec["search"] = _flatten_params(raw_spec["search"], "search")
    if isinstance(raw_spec.get("include"), list):
        raw_spec["include"] = [
            _flatten_params(params, f"include.{index}") if isinstance(params, dict) else params
            for index, params in enumerate(raw_spec["include"])
        ]
    expanded: dict[str, Any] = expand_value(raw_spec, Spec)
    return expanded


def expand_value(value: Any, hint: Any, location: str = "") -> Any:
    """Expand bare names (to `{kind: name}`), fractions, `auto` and empty sections in a `value` of the type `hint`.

    `location` is the value's dotted name, for error messages.
    """
    types = _list_union_members(hint)
    section_type = next((member for member in types if is_dataclass(member)), None)
    is_mapping = section_type or any(get_origin(member) is dict for member in types)
    item_type = next((get_args(member)[0] for member in types if get_origin(member) in (list, tuple)), None)
    if isinstance(value, type | FunctionType):
        value = get_import_name(value, location)
    elif isinstance(value, PurePath):
        value = str(value)
    if value is None and NoneType not in types and (is_mapping or item_type):
        value = {} if is_mapping else []
    if isinstance(value, str) and str not in types and section_type and "kind" in get_type_hints(section_type):
        value = {"kind": value}
    if isinstance(value, dict) and is_mapping:
        expanded = {}
        for key, item in value.items():
            item_location = f"{location}.{key}".lstrip(".")
            expanded[str(key)] = expand_value(item, get_field_type(hint, [str(key)], item_location), item_location)
        return expanded
    if isinstance(value, list | tuple) and item_type:
        return [expand_value(item, item_type, f"{location}.{index}") for index, item in enumerate(value)]
    return _expand_scalar(value, types, location)


def get_field_type(hint: Any, field_path: list[str], location: str) -> Any:
    """Return the type of the field at `field_path` within the type `hint`."""
    for name in field_path:
        for member in _list_union_members(hint):
            if is_dataclass(member):
                field_types = get_type_hints(member)
                if name not in field_types:
                    raise InputError(f"{location}: there is no field {name!r}. {format_suggestion(name, field_types)}")
                hint = field_types[name]
                break
            if member is Any or get_origin(member) is dict:
                hint = Any if member is Any else get_args(member)[1]
                break
        else:
            raise InputError(f"{location}: there is no field {name!r}, because its parent is not a section")
    return hint


def _list_union_members(hint: Any) -> list[Any]:
    if isinstance(hint, TypeAliasType):
        return _list_union_members(hint.__value__)
    if get_origin(hint) in (UnionType, Union):
        return [member for argument in get_args(hint) for member in _list_union_members(argument)]
    return [hint]


def _expand_scalar(value: Any, types: list[Any], location: str) -> Any:
    if is_class_name(value) and str in types:
        return value
    if get_origin(types[0]) is Literal and (value is not None or NoneType not in types):
        choices = {str(choice): choice for choice in get_args(types[0])}
        if (name := str(value).lower()) not in choices:
            raise InputError(f"{location}: {value!r} is unknown. {format_suggestion(name, choices)}")
        return choices[name]
    if isinstance(value, bool) and bool not in types and Any not in types:
        raise InputError(f"{location}: cannot be {str(value).lower()}")
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{location}: must be a finite number, not {value}")
    if isinstance(value, int | float) and str in types and float not in types:
        return str(value)  # a column or a threat called 2024
    if value == "auto" and NoneType in types and str not in types:
        return None
    if isinstance(value, str) and float in types and str not in types:
        with suppress(ValueError, ZeroDivisionError, OverflowError):
            number = float(Fraction(value.replace(" ", ""))) if "/" in value else float(value)
            if math.isfinite(number):
                return number
        raise InputError(f"{location}: must be a number such as 0.5, 1e-3 or 1/3, not {value!r}")
    return value


def _flatten_params(params: dict[Any, Any], section: str, prefix: str = "") -> dict[str, Any]:
    """Return the nested `params` of `section`, which is `search` or an item of `include`, by short dotted name."""
    flat_params: dict[str, Any] = {}
    for key, value in params.items():
        name, location = qualify_param(f"{prefix}{key}"), f"{section}.{prefix}{key}"
        hint = get_field_type(Spec, name.split("."), location)
        is_numeric = {int, float} & set(_list_union_members(hint))
        if isinstance(value, dict) and not is_numeric and not {"low", "high"} & set(value):
            new_params = _flatten_params(value, section, f"{prefix}{key}.")
        elif name in UNSEARCHABLE_FIELDS:
            raise InputError(f"{location}: cannot vary between trials; run one sweep for each value")
        elif not name.startswith(SEARCHABLE_PREFIXES):
            raise InputError(f"{location}: cannot vary between trials, because they would not be comparable")
        elif section != "search":
            new_params = {shorten_param(name): expand_value(value, hint, location)}
        elif isinstance(value, dict):
            new_params = {shorten_param(name): value}
        else:
            choices = value if isinstance(value, list) else [value]
            new_params = {shorten_param(name): [expand_value(choice, hint, location) for choice in choices]}
        if duplicates := flat_params.keys() & new_params.keys():
            raise InputError(f"{section}.{min(duplicates)}: is given twice")
        flat_params |= new_params
    return flat_params
