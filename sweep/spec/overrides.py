"""Applies overrides to a spec that has not been validated yet."""

from collections.abc import Mapping, Sequence
from typing import Any

from funnel.core.errors import InputError
from funnel.sweep.spec.model import shorten_param
from funnel.sweep.spec.yaml_parser import parse_yaml

type Overrides = Sequence[str] | Mapping[str, Any]  # each `dotted.key=value` in YAML, or values by dotted key


def parse_overrides(overrides: Overrides) -> list[tuple[str, Any]]:
    """Return the dotted key and the value of each of `overrides`."""
    if isinstance(overrides, Mapping):
        return list(overrides.items())
    items = []
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, separator, text = override.partition("=")
        if not separator:
            raise InputError(f"`overrides` {override}: must have the form KEY=VALUE")
        items.append((key.strip(), parse_yaml(text, f"`overrides` {key}")))
    return items


def apply_override(raw_spec: dict[str, Any], key: str, value: Any) -> None:
    """Set the field at the dotted `key` of `raw_spec`, in place."""
    (*parent_path, name), node = _split_key(key), raw_spec
    try:
        for parent_name in parent_path:
            if isinstance(node, dict) and node.get(parent_name) is None:
                node[parent_name] = {}
            node = node[_to_subscript(node, parent_name)]
        node[_to_subscript(node, name)] = value
        if parent_path in (["search"], ["threats"], ["baselines"]) and value is None:
            del node[name]
    except TypeError, ValueError, IndexError:
        raise InputError(f"`overrides` {key}: the spec has no such field; set its parent as a whole") from None


def _split_key(key: str) -> list[str]:
    """Split `key` at its dots, except for those within the name of a searched parameter."""
    if not key.startswith("search."):
        return key.split(".")
    name = shorten_param(key.removeprefix("search."))
    param, _, range_field = name.rpartition(".")
    return ["search", param, range_field] if range_field in ("low", "high", "log") else ["search", name]


def _to_subscript(node: Any, name: str) -> Any:
    return int(name) if isinstance(node, list) else name
