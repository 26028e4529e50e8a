"""The location of a sweep's MLflow store: the user's tracking server, or a SQLite file that can be rebuilt."""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Self

from filelock import FileLock

from funnel.core.cache import get_cache_directory
from funnel.core.files import make_private_directory
from funnel.sweep.reporting.disclosure import Disclosure
from funnel.sweep.state.repository import SweepState
from funnel.sweep.state.serialization import compute_digest

DATABASE_FILE, ARTIFACT_DIRECTORY, SIGNATURE_FILE = "mlflow.db", "mlartifacts", "built-for.txt"
ARTIFACT_URI_COLUMNS = (  # MLflow stores absolute locations
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


@dataclass(frozen=True)
class TrackingStore:
    directory: Path  # the sweep directory or, for a sweep in S3, a directory in the cache
    external_uri: str | None  # the user's MLFLOW_TRACKING_URI

    @classmethod
    def from_state(cls, state: SweepState) -> Self:
        directory = state.storage.local_path or get_cache_directory() / "views" / compute_digest(state.metadata.id)
        return cls(directory, os.environ.get("MLFLOW_TRACKING_URI") or None)

    @property
    def uri(self) -> str:
        from sqlalchemy import URL

        return (
            self.external_uri or URL.create("sqlite", database=str(self.directory / DATABASE_FILE)).render_as_string()
        )

    @property
    def artifact_uri(self) -> str | None:
        return None if self.external_uri else (self.directory / ARTIFACT_DIRECTORY).as_uri()

    @property
    def is_databricks(self) -> bool:
        return bool(self.external_uri and self.external_uri.partition("://")[0] == "databricks")

    def get_disclosure(self, state: SweepState) -> Disclosure:
        """Return what may be stored here. Other people may read a store that is not the sweep's own."""
        return Disclosure.for_other_store(state) if self.external_uri else Disclosure()

    @contextmanager
    def open_for_writing(self) -> Iterator[None]:
        """Create the database if necessary, and hold a lock, so that a driver and `ui` do not both create a run."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / "mlflow.lock"):
            if not self.external_uri:
                self._ensure_database()
            yield

    def _ensure_database(self) -> None:
        """Create the database, or migrate it after a move or an upgrade. What the user has changed in it is kept."""
        # These private names are why `pyproject.toml` bounds MLflow's version. A client creates the tables only once
        # for each URI in a process, so it could not recreate a deleted database.
        from mlflow.store.db.utils import _initialize_tables, _upgrade_db
        from mlflow.tracking._tracking_service.utils import _artifact_repos_cache
        from sqlalchemy import create_engine

        artifact_directory, database_path = self.directory / ARTIFACT_DIRECTORY, self.directory / DATABASE_FILE
        signature_path = artifact_directory / SIGNATURE_FILE
        signature = f"MLflow {version('mlflow')} in {self.directory}"
        stored_signature = None
        with suppress(FileNotFoundError):  # a PermissionError means that the store is another user's
            stored_signature = signature_path.read_text() if database_path.exists() else None
        if stored_signature is None:
            shutil.rmtree(artifact_directory, ignore_errors=True)
            for path in self.directory.glob(f"{DATABASE_FILE}*"):
                path.unlink()
        make_private_directory(artifact_directory)
        _artifact_repos_cache.clear()  # it has each run's location by ID, which a moved or copied store shares
        if stored_signature == signature:
            return
        engine = create_engine(self.uri)
        prepare_tables: Callable[..., object] = _upgrade_db if stored_signature else _initialize_tables
        prepare_tables(engine)
        engine.dispose()
        if stored_signature:
            previous_uri = Path(stored_signature.partition(" in ")[2], ARTIFACT_DIRECTORY).as_uri()
            with closing(sqlite3.connect(database_path)) as connection, connection:
                for table, column in ARTIFACT_URI_COLUMNS:
                    statement = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                    connection.execute(statement, (previous_uri, self.artifact_uri))
        signature_path.write_text(signature)
