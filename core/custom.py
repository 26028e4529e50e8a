"""How settings name users' classes: as `module:Class` or `file.py:Class`. Nothing here imports one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Annotated, Any

from annotated_types import Predicate

CLASS_FIELDS = ("kind", "loss")  # the fields that may hold a class's name


def is_class_name(value: object) -> bool:
    return isinstance(value, str) and ":" in value


ClassName = Annotated[str, Predicate(is_class_name)]


@dataclass(frozen=True, kw_only=True)
class CustomClass:
    """A user's class, and its keyword arguments."""

    kind: str
    args: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not is_class_name(self.kind):
            raise ValueError(f"kind: must be `module:Class` or `file.py:Class`, not {self.kind!r}")


def get_basename(name: str) -> str:
    """Return the name of a class or a model without its directories, which change when its file moves."""
    return name.replace("\\", "/").rstrip("/").rpartition("/")[2]


def find_by_basename(name: str, candidates: Iterable[str]) -> str:
    """Return the only one of `candidates` that has the basename of `name`, or else `name`."""
    matches = [candidate for candidate in candidates if get_basename(candidate) == get_basename(name)]
    return matches[0] if len(matches) == 1 else name


def is_absolute_path(text: str) -> bool:
    return text.startswith("/") and bool(text.strip("/"))


def map_strings(value: Any, function: Callable[[str], str]) -> Any:
    """Return the JSON `value`, with `function` applied to each string that is not a key."""
    match value:
        case dict():
            return {key: map_strings(item, function) for key, item in value.items()}
        case list():
            return [map_strings(item, function) for item in value]
        case str():
            return function(value)
    return value


def rename_classes[T](settings: T, rename: Callable[[str], str]) -> T:
    """Return a copy of the dataclass `settings`, with `rename` applied to the name of each class at any depth."""
    return _map_fields(
        settings, lambda name, value: rename(value) if name in CLASS_FIELDS and is_class_name(value) else value
    )


def map_arguments[T](settings: T, function: Callable[[str], str]) -> T:
    """Return a copy of the dataclass `settings`, with `function` applied to each string in `args` at any depth."""
    return _map_fields(settings, lambda name, value: map_strings(value, function) if name == "args" else value)


def remove_directories[T](settings: T) -> T:
    """Return a copy of the dataclass `settings`, in which each class and each path in `args` has only its basename."""
    return map_arguments(
        rename_classes(settings, get_basename), lambda text: get_basename(text) if is_absolute_path(text) else text
    )


def list_argument_paths(*settings: object) -> set[str]:
    """Return each path in the `args` of the dataclasses `settings`, at any depth."""
    strings = set()

    def record_string(text: str) -> str:
        strings.add(text)
        return text

    for section in settings:
        map_arguments(section, record_string)
    return set(filter(is_absolute_path, strings))


def _map_fields[T](settings: T, function: Callable[[str, Any], Any]) -> T:
    if not is_dataclass(settings) or isinstance(settings, type):
        return settings
    values = {name: _map_fields(function(name, value), function) for name, value in vars(settings).items()}
    return settings if values == vars(settings) else replace(settings, **values)


def list_class_names(*settings: object) -> set[str]:
    """Return the name of each class in the dataclasses `settings`, at any depth."""
    names: set[str] = set()
    for section in settings:
        for name, value in vars(section).items() if is_dataclass(section) else ():
            names |= {value} if name in CLASS_FIELDS and is_class_name(value) else list_class_names(value)
    return names
