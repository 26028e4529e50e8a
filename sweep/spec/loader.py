"""Loads a spec from a file, a shipped spec's name or a mapping, and resolves the paths in it."""

import re
from collections.abc import Callable, Mapping
from importlib import resources
from itertools import chain
from pathlib import Path
from typing import Any

from funnel.core.custom import is_absolute_path, map_strings
from funnel.core.errors import InputError, format_suggestion
from funnel.core.files import read_text
from funnel.data.settings import BUILT_IN_SOURCES, is_function_name
from funnel.sweep.spec.model import SPEC_ADAPTER, Spec
from funnel.sweep.spec.overrides import Overrides, apply_override, parse_overrides
from funnel.sweep.spec.shorthand import expand_spec
from funnel.sweep.spec.validation import validate_spec
from funnel.sweep.spec.yaml_parser import parse_yaml
from funnel.sweep.storage import is_url, open_storage

type SpecSource = str | Path | Mapping[str, Any]


def load_spec(source: SpecSource, *override_groups: Overrides) -> Spec:
    """Return the validated spec at `source`, after applying each of `override_groups` in order."""
    raw_spec, directory = (dict(source), Path.cwd()) if isinstance(source, Mapping) else _read_spec_file(str(source))
    if not raw_spec and not isinstance(source, Mapping):
        raise InputError(f"{source}: the spec has no fields; set at least one, such as `data`")
    if not isinstance(raw_spec, dict):
        raise InputError(f"{source}: a spec is a mapping of names to values, such as `trials: 24`")
    # An override may change a part of these defaults, so they must be present first.
    defaults = SPEC_ADAPTER.dump_python(Spec(), mode="json", include={"threats", "search"})
    # An argument that names no file beside the spec may name one in the working directory.
    raw_spec = defaults | _resolve_paths(_resolve_paths(expand_spec(raw_spec), directory), Path.cwd())
    for key, value in chain.from_iterable(map(parse_overrides, override_groups)):
        apply_override(raw_spec, key, value)
        raw_spec = _resolve_paths(expand_spec(raw_spec), Path.cwd())
    return validate_spec(raw_spec)


def list_shipped_specs() -> dict[str, Path]:
    directory = Path(str(resources.files("funnel.search_spaces")))
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def map_paths(value: Any, function: Callable[[str], str], directory: Path | None = None, key: str = "") -> Any:
    """Return `value`, a spec or a part of one as JSON values, with `function` applied to every path in it.

    A class's argument is a path if it is absolute or, given `directory`, has a suffix or a slash and exists there.
    """

    def map_argument(text: str) -> str:
        if directory is None:
            return function(text) if is_absolute_path(text) else text
        is_path = re.fullmatch(r"(?!~[^/]).*[./].*\w/?", text) and (directory / Path(text).expanduser()).exists()
        return function(text) if is_path else text

    if key == "args" or ".args." in key:
        return map_strings(value, map_argument)
    if key == "baselines" and isinstance(value, dict):
        return map_strings(value, function)
    if isinstance(value, dict):
        return {name: map_paths(item, function, directory, name) for name, item in value.items()}
    if isinstance(value, list):
        return [map_paths(item, function, directory) for item in value]
    if not isinstance(value, str) or not value.strip():
        return value
    file, _, class_name = value.rpartition(":")
    if file.endswith(".py") and class_name.isidentifier():
        return f"{function(file)}:{class_name}"
    is_path = {
        "gains": True,
        "weights": True,
        "root": True,
        "source": value not in BUILT_IN_SOURCES and not is_function_name(value),
        "model": value.startswith(("/", ".", "~")),
    }
    return function(value) if is_path.get(key) else value


def _read_spec_file(source: str) -> tuple[Any, Path]:
    """Return the parsed YAML, and the directory from which its relative paths start."""
    if is_url(source):
        location, _, key = source.rpartition("/")
        return parse_yaml(open_storage(location).read(key).decode(), source), Path.cwd()
    path = Path(source).expanduser()
    if not path.is_file():
        if (name := source.removesuffix(".yaml")) not in (shipped := list_shipped_specs()):
            raise InputError(f"{source} is neither a file nor a shipped spec. {format_suggestion(source, shipped)}")
        path = shipped[name]
    return parse_yaml(read_text(path), source), path.absolute().parent


def _resolve_paths(raw_spec: dict[str, Any], directory: Path) -> Any:
    return map_paths(raw_spec, lambda path: str(directory / Path(path).expanduser()), directory)
