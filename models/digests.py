"""Content hashes of weights and of users' source files, which tie a metric to the bytes that were measured.

This module executes none of those files, and does not import PyTorch.
"""

import hashlib
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from modulefinder import Module, ModuleFinder
from pathlib import Path

from funnel.core.files import list_files
from funnel.core.imports import TRANSFERRED_PATHS


def hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def hash_sources(class_names: Iterable[str]) -> dict[str, str]:
    """Return a hash, by module name, of each class's module and of the modules beside it that it imports.

    A class whose file is not on this machine adds nothing.
    """
    digests: dict[str, str] = {}
    for class_name in class_names:
        source = class_name.rpartition(":")[0]
        path = Path(source)
        directory, module_name = (path.parent, path.stem) if path.suffix == ".py" else (Path.cwd(), source)
        if root := _find_import_root(module_name, directory):
            digests |= {
                name: hash_content(file.read_bytes()) for name, file in _find_modules(module_name, root).items()
            }
    return digests


def hash_files(paths: Iterable[str]) -> dict[str, str]:
    """Return a hash of each file that is, or is below, one of the `paths` in a class's `args` on this machine.

    A key is the file's path from the basename of that argument.
    """
    digests: dict[str, str] = {}
    for path in sorted(paths):
        root = Path(TRANSFERRED_PATHS.get(path, path))
        for file in list_files(root):
            if file.suffix != ".pyc":
                key = file.relative_to(root.parent).as_posix()
                with file.open("rb") as stream:
                    digests[key] = digests.get(key, "") + hashlib.file_digest(stream, "sha256").hexdigest()
    return digests


def hash_link_sources(class_names: Iterable[str], paths: Iterable[str]) -> dict[str, str]:
    return hash_sources(class_names) | hash_files(paths)


def find_changed_module(recorded: Mapping[str, str], current: Mapping[str, str]) -> str | None:
    """Return the name of a module whose hash is in both `recorded` and `current`, but differs."""
    return next((name for name in recorded if current.get(name, recorded[name]) != recorded[name]), None)


class _NamespaceModuleFinder(ModuleFinder):
    """Adds directories without `__init__.py`, on which `ModuleFinder` raises `AttributeError`."""

    def import_module(self, partname: str, fqname: str, parent: Module | None) -> Module | None:
        search_path = (vars(parent)["__path__"] or []) if parent else self.path
        spec = PathFinder.find_spec(partname, search_path)
        if spec is None or spec.origin is not None:
            return super().import_module(partname, fqname, parent)  # type: ignore[arg-type]  # the stub omits None
        package = self.add_module(fqname)
        vars(package)["__path__"] = [str(Path(directory, partname)) for directory in search_path]
        return package


def _find_import_root(module_name: str, directory: Path) -> str | None:
    package_name = module_name.partition(".")[0]
    return next((root for root in [str(directory), *sys.path] if PathFinder.find_spec(package_name, [root])), None)


def _find_modules(module_name: str, root: str) -> dict[str, Path]:
    """Return the file of `module_name` and, unless it is in an installed package, of what it imports from `root`."""
    stem = Path(root, *module_name.split("."))
    files = {module_name: stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")}
    if not Path(root).is_relative_to(sys.prefix):
        finder = _NamespaceModuleFinder([root])
        with suppress(ImportError, SyntaxError):  # the file that causes it is still hashed
            finder.import_hook(module_name)
        files |= {name: Path(file) for name, module in finder.modules.items() if (file := vars(module)["__file__"])}
    return {name: file for name, file in files.items() if file.is_file()}
