"""What all jobs of one driver have in common."""

from dataclasses import dataclass, replace

from funnel.data.dataset import Dataset, get_dataset_directory
from funnel.sweep.state import paths
from funnel.sweep.state.records import SweepMetadata
from funnel.sweep.state.repository import read_metadata
from funnel.sweep.storage.base import Storage


@dataclass(frozen=True)
class JobContext:
    storage: Storage
    metadata: SweepMetadata
    clock_origin: float  # the Unix time at which the sweep's clock was 0
    holds_lock: bool = True  # false for `pick`, whose confirmations may run beside any driver
    trust: bool = False  # whether the programs of the spec's baselines may run

    def check_access(self) -> None:
        """Raise `FileNotFoundError` if this node does not see the driver's directory, or another driver now owns it."""
        if self.holds_lock and not ((stored := read_metadata(self.storage)) and stored.driver == self.metadata.driver):
            raise FileNotFoundError(f"on this node, {self.storage} is not the directory that the driver has locked")

    def check_write_access(self) -> None:
        self.check_access()
        self.storage.write(paths.WRITE_PROBE_KEY, b"")
        self.storage.delete(paths.WRITE_PROBE_KEY)

    def open_dataset(self) -> Dataset:
        """Return the sweep's dataset from this machine's cache."""
        summary = self.metadata.data
        return replace(Dataset.open(get_dataset_directory(summary.fingerprint)), secrets=summary.secrets)
