"""Names the classes and functions in a spec that is a dictionary, so that every node can import them.

No other process can import `__main__`. A definition from a notebook or a script is therefore written to a module in
the cache, together with the globals that it uses. The module's name has a hash of its source.
"""

import ast
import hashlib
import inspect
import re
import symtable
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from itertools import accumulate
from pathlib import Path
from pprint import pformat
from types import FunctionType, ModuleType
from typing import Any

from funnel.core.cache import get_cache_directory
from funnel.core.errors import InputError
from funnel.core.files import make_private_directory, write_atomically

type Definition = type | FunctionType

ADVICE = "define it at the top level of a .py file"


def get_import_name(definition: Definition, location: str) -> str:
    """Return `module:name` or `file.py:name`. `location` is the spec's field, for error messages."""
    module_name, name = definition.__module__, definition.__qualname__
    if not name.isidentifier():
        raise InputError(f"{location}: workers cannot import {name}; {ADVICE}")
    if module_name != "__main__":
        return f"{module_name if '.' in module_name else inspect.getfile(definition)}:{name}"
    try:
        source = "\n".join([*_iterate_statements(name, definition, set()), ""])
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{location}: {name} cannot be sent to the workers: {error}; {ADVICE}") from error
    directory = make_private_directory(get_cache_directory() / "definitions")
    path = directory / f"main_{hashlib.sha256(source.encode()).hexdigest()[:8]}.py"
    write_atomically(path, source.encode())
    return f"{path}:{name}"


def _iterate_statements(name: str, value: Any, bound_names: set[str]) -> Iterator[str]:
    """Yield the statements that bind `name` to `value`, after those of the globals that are not in `bound_names`."""
    bound_names.add(name)
    main_globals = vars(sys.modules["__main__"])
    if isinstance(value, ModuleType):
        yield f"import {_validate_installed(value.__name__)} as {name}"
    elif isinstance(definition := inspect.unwrap(value), type | FunctionType) and definition.__module__ == "__main__":
        source = _find_source(definition)
        for used_name in sorted(_list_global_names(source) & main_globals.keys()):
            if used_name not in bound_names and not used_name.startswith("__"):
                yield from _iterate_statements(used_name, main_globals[used_name], bound_names)
        for dotted_name in sorted(set(re.findall(r"\b\w+(?:\.\w+)+", source))):
            prefixes = accumulate(dotted_name.split("."), "{}.{}".format)
            modules = [prefix for prefix in prefixes if prefix in sys.modules]
            if len(modules) > 1 and main_globals.get(modules[0]) is sys.modules[modules[0]]:
                yield f"import {modules[-1]}"  # a package does not always import its submodules
        yield source if name == definition.__name__ else f"{source}\n{name} = {definition.__name__}"
    elif _is_importable(value):
        yield f"from {_validate_installed(value.__module__)} import {value.__name__} as {name}"
    else:
        with suppress(ValueError, SyntaxError):
            if type(ast.literal_eval(repr(value))) is type(value):
                yield f"{name} = {pformat(value, width=1, sort_dicts=False)}"  # at that width, sets are sorted
                return
        raise ValueError(f"it uses the global {name}, a {type(value).__name__}, which is not a constant")


def _validate_installed(module_name: str) -> str:
    """Return `module_name`, or raise `ValueError` if it is a file beside the script, which the workers would lack."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    directory = Path(script).absolute().parent if script else Path.cwd()
    spec = PathFinder.find_spec(module_name.partition(".")[0], [str(directory)])
    if spec and spec.origin:
        raise ValueError(f"it uses the local module {module_name}")
    return module_name


def _is_importable(value: Any) -> bool:
    module = sys.modules.get(getattr(value, "__module__", ""))
    return module is not None and getattr(module, getattr(value, "__name__", ""), None) is value


def _find_source(definition: Definition) -> str:
    """Return the statement that defines a class or a function. In a notebook, only a function knows its cell."""
    members = (inspect.unwrap(member) for member in vars(definition).values() if callable(member))
    prefix = f"{definition.__name__}."
    methods = (m for m in members if isinstance(m, FunctionType) and m.__code__.co_qualname.startswith(prefix))
    lines, line_index = inspect.findsource(next(methods, definition))
    for node in ast.walk(ast.parse("".join(lines))):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == definition.__name__:
            first_line = min(part.lineno for part in (node, *node.decorator_list))
            if first_line <= line_index + 1 <= (node.end_lineno or 0):
                return textwrap.dedent("".join(lines[first_line - 1 : node.end_lineno]))
    raise OSError(f"the source of {definition.__name__} has changed or is missing")


def _list_global_names(source: str) -> set[str]:
    tables, names = [symtable.symtable(source, "<source>", "exec")], set()
    while tables:
        table = tables.pop()
        names |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()}
        tables += table.get_children()
    return names
