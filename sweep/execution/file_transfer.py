"""Copies the dataset, measured gains and the user's files to each node's cache, through Ray's object store."""

import hashlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import ray
from filelock import FileLock

from funnel.channels.measured import get_gains_cache_path
from funnel.core.cache import get_cache_directory
from funnel.core.files import list_files, open_atomically
from funnel.core.imports import TRANSFERRED_PATHS, load_class
from funnel.data.dataset import Dataset
from funnel.sweep.spec.model import Spec

CHUNK_BYTES = 32 * 2**20


class UploadedFile(NamedTuple):
    size: int
    chunks: list[Any]  # references into the object store


@dataclass(frozen=True)
class FileTransfer:
    files: dict[str, UploadedFile]  # by path relative to the cache
    import_directories: list[str]  # relative to the cache or, in a local sweep, absolute
    argument_paths: dict[str, str]  # relative to the cache, by the driver's path in a class's `args`

    @classmethod
    def upload(cls, spec: Spec, dataset: Dataset, is_remote: bool) -> Self:
        """Put the files that `spec` needs into the object store. A local sweep's workers read them in place."""
        import_roots = {_find_import_root(name) for name in spec.custom_classes}
        if not is_remote:
            return cls({}, sorted(map(str, import_roots)), {})
        cached_paths = [*dataset.directory.iterdir(), *(get_gains_cache_path(c) for c in spec.channels if c.gains)]
        paths = {path.relative_to(get_cache_directory()).as_posix(): path for path in cached_paths}
        import_directories = []
        for root in import_roots:
            sources = _list_imported_sources(root)
            directory = f"code/{hashlib.sha256(b''.join(map(Path.read_bytes, sources))).hexdigest()[:16]}"
            import_directories.append(directory)
            paths |= {f"{directory}/{path.relative_to(root).as_posix()}": path for path in sources}
        argument_paths = {}
        for path in filter(Path.exists, map(Path, spec.argument_paths)):
            files = list_files(path)
            signature = repr([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files])
            directory = f"arguments/{hashlib.sha256(signature.encode()).hexdigest()[:16]}"
            argument_paths[str(path)] = f"{directory}/{path.name}"
            paths |= {f"{directory}/{file.relative_to(path.parent).as_posix()}": file for file in files}
        return cls({name: _upload_file(path) for name, path in paths.items()}, import_directories, argument_paths)

    def download(self) -> None:
        """Write the files that this node's cache is missing, and make the user's code importable."""
        cache_directory = get_cache_directory()
        with FileLock(cache_directory / "transfer.lock"):
            for name, (size, chunks) in self.files.items():
                if not ((path := cache_directory / name).exists() and path.stat().st_size == size):
                    with open_atomically(path, is_private=True) as file:
                        file.writelines(map(ray.get, chunks))
        TRANSFERRED_PATHS.update({path: str(cache_directory / copy) for path, copy in self.argument_paths.items()})
        import_paths = [str(cache_directory / directory) for directory in self.import_directories]
        sys.path[:0] = [path for path in import_paths if path not in sys.path]


def _upload_file(path: Path) -> UploadedFile:
    with path.open("rb") as file:
        return UploadedFile(
            path.stat().st_size, [ray.put(chunk) for chunk in iter(lambda: file.read(CHUNK_BYTES), b"")]
        )


def _find_import_root(class_name: str) -> Path:
    """Return the directory on the import path that has the module or package of the class `class_name`."""
    load_class(class_name)
    source = class_name.rpartition(":")[0]
    module_name = Path(source).stem if source.endswith(".py") else source
    path = Path(sys.modules[module_name].__file__ or "")
    return path.parents[module_name.count(".") + (path.stem == "__init__")]


def _list_imported_sources(root: Path) -> list[Path]:
    """Return the files of the modules that have been imported from `root`, except for installed packages."""
    sources = []
    for name, module in list(sys.modules.items()):
        path = Path(vars(module).get("__file__") or "") if hasattr(module, "__dict__") else Path()
        stem = root.joinpath(*name.split("."))
        if (
            path.suffix == ".py"
            and not path.is_relative_to(sys.prefix)
            and path in (stem.with_suffix(".py"), stem / "__init__.py")
        ):
            sources.append(path)
    return sorted(sources)
