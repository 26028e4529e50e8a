"""The data of a plot of one sweep's front, which the static and the interactive plot share."""

from dataclasses import dataclass
from typing import Self

from funnel.sweep.analysis.quality_axis import QualityAxis
from funnel.sweep.analysis.replicates import Spread
from funnel.sweep.analysis.rows import Row, list_rows, resolve_threat
from funnel.sweep.reporting.formatting import format_threat
from funnel.sweep.state.repository import SweepState


@dataclass(frozen=True)
class FrontSeries:
    name: str
    title: str
    rows: list[Row]
    axis: QualityAxis

    @classmethod
    def from_state(cls, state: SweepState, threat: str | None) -> Self:
        threat = resolve_threat(state.spec, threat)
        title, rows = f"{threat}: {format_threat(state.spec, threat)}", list_rows(state, threat)
        if rows and not any(row.conclusive for row in rows):
            title = f"INCONCLUSIVE, {title}"
        trial_rows = [row for row in rows if row.replicate_of is None]
        return cls(state.metadata.name, title, trial_rows, QualityAxis.from_metadata(state.metadata))

    @property
    def front_rows(self) -> list[Row]:
        return [row for row in self.rows if row.on_front and row.conclusive]

    @property
    def knee_rows(self) -> list[Row]:
        return [row for row in self.rows if row.knee]

    @property
    def undefended_rows(self) -> list[Row]:
        return [row for row in self.rows if row.undefended]

    @property
    def baseline_rows(self) -> list[Row]:
        return [row for row in self.rows if row.baseline and row.conclusive]

    @property
    def dominated_rows(self) -> list[Row]:
        return [
            row for row in self.rows if not (row.on_front or row.baseline) and row.audit == "full" and row.conclusive
        ]

    @property
    def replicate_spreads(self) -> list[tuple[Spread, Spread]]:
        """The mean and the spread in x and in y of each trial's replicates."""
        return [
            (
                summary.leakage_fraction if self.has_several_secrets else summary.leakage_bits[row.secret],
                summary.quality[self.axis.name],
            )
            for row in self.rows
            if (summary := row.replicates) and summary.conclusive
        ]

    @property
    def partly_audited_rows(self) -> list[Row]:
        return [row for row in self.rows if row.audit != "full" and row.conclusive]

    @property
    def inconclusive_rows(self) -> list[Row]:
        return [row for row in self.rows if not row.conclusive]

    @property
    def upper_bound_line(self) -> tuple[list[float], list[float]]:
        """The x and y coordinates of the front's upper bounds. With several secrets, each is the largest fraction."""
        rows = self.front_rows
        return [
            max(
                leakage.leakage_upper_bound_bits / (leakage.entropy_bits if self.has_several_secrets else 1)
                for leakage in row.secrets.values()
            )
            for row in rows
        ], list(map(self.axis.get_value, rows))

    @property
    def has_several_secrets(self) -> bool:
        return any(len(row.secrets) > 1 for row in self.rows)

    @property
    def x_label(self) -> str:
        if self.has_several_secrets:
            return "Largest fraction of a secret's entropy leaked"
        return "Leakage in bits"

    @property
    def y_label(self) -> str:
        return f"Bob's {self.axis.label}"

    @property
    def time_sharing_line(self) -> tuple[list[float], list[float]]:
        """The x and y coordinates of the line that the undefended link achieves by dropping images at random."""
        rows = self.undefended_rows[:1]
        return [0.0, *map(self.get_x, rows)], [self.axis.mean_image_value, *map(self.axis.get_value, rows)]

    def get_x(self, row: Row, bits: float | None = None) -> float:
        """Return the x coordinate of `bits` of the row's secret; by default, of its audited leakage."""
        return (row.leakage_bits if bits is None else bits) / (row.entropy_bits if self.has_several_secrets else 1)
