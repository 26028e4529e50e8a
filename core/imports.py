"""Imports users' code. That executes their files, so callers pass only names that the user gave or trusts."""

import importlib
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from funnel.core.custom import map_strings
from funnel.core.errors import InputError, format_suggestion

TRANSFERRED_PATHS: dict[str, str] = {}  # on a cluster's node, the copy of each of the driver's paths in `args`


def import_user_module(source: str) -> ModuleType:
    """Import and return `source`, which is a module's name or the path of a .py file."""
    path = Path(source)
    directory, module_name = (path.parent, path.stem) if path.suffix == ".py" else (Path.cwd(), source)
    if str(directory) not in sys.path:
        sys.path.insert(0, str(directory))
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise InputError(f"{source} cannot be imported: {error!r}") from error
    if path.is_file() and Path(module.__file__ or "").read_bytes() != path.read_bytes():
        raise InputError(f"{source}: another module called {module_name} is already imported; rename the file")
    return module


def load_class(name: str) -> type[Any]:
    """Import and return the class `name`, which is `module:Class` or `file.py:Class`."""
    source, _, class_name = name.rpartition(":")
    classes = dict(inspect.getmembers(import_user_module(source), inspect.isclass))
    if class_name not in classes:
        raise InputError(f"{source} has no class called {class_name!r}. {format_suggestion(class_name, classes)}")
    return classes[class_name]


def instantiate_class[T](name: str, base: type[T], /, *sizes: object, **args: Any) -> T:
    """Return an instance of the class `name`, a subclass of `base`, given Funnel's `sizes` and the spec's `args`."""
    if not issubclass(user_class := load_class(name), base):
        raise InputError(f"{name} is not a subclass of {base.__module__}.{base.__name__}")
    try:
        return user_class(*sizes, **map_strings(args, lambda text: TRANSFERRED_PATHS.get(text, text)))
    except TypeError as error:
        raise InputError(f"{name} cannot be constructed from {sizes} and {args}: {error}") from error
