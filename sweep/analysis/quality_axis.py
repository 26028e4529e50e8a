"""The spec's `quality_metric`, which the search maximises and the fronts show against leakage."""

from dataclasses import dataclass
from typing import Self

from funnel.sweep.analysis.metrics import Interval, LinkMetrics, QualityMetrics
from funnel.sweep.analysis.pareto import Point
from funnel.sweep.state.records import SweepMetadata

METRIC_LABELS = {"ssim": "SSIM", "psnr": "PSNR", "ms_ssim": "MS-SSIM", "lpips": "LPIPS"}


@dataclass(frozen=True)
class QualityAxis:
    """A *value* is in the metric's own units. A *score* is `sign` times that, so a higher score is always better."""

    name: str
    sign: int
    mean_image_value: float  # what Bob gets if Alice sends nothing

    @classmethod
    def from_metadata(cls, metadata: SweepMetadata) -> Self:
        if (scale := metadata.data.quality_scale) is None:
            return cls("ssim", 1, metadata.data.mean_image_ssim)
        return cls(metadata.spec.quality_metric_name, 1 if scale.higher_is_better else -1, scale.mean_image_value)

    @property
    def label(self) -> str:
        return get_metric_label(self.name)

    @property
    def reference_point(self) -> Point:
        """The worst corner of the hypervolume: the mean image, and a leakage of all of H(S)."""
        return self.sign * self.mean_image_value, 1.0

    def get_value(self, metrics: QualityMetrics) -> float:
        return metrics.all_metrics[self.name][0]

    def get_interval(self, metrics: QualityMetrics) -> Interval:
        return metrics.all_metrics[self.name][1]

    def get_score(self, metrics: QualityMetrics) -> float:
        return self.sign * self.get_value(metrics)

    def get_point(self, metrics: LinkMetrics) -> Point:
        return self.get_score(metrics), metrics.leakage_fraction


def get_metric_label(name: str) -> str:
    return METRIC_LABELS.get(name, name)
