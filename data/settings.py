"""The `data` section of a spec."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Interval

from funnel.core.validation import validate_ranges

BUILT_IN_SOURCES = ("digits", "cifar10")
MAX_SECRETS = 64

ImageSide = Annotated[int, Interval(ge=1, le=2048)]


def is_function_name(source: object) -> bool:
    """Return whether `source` is `file.py:function` or `module:function`."""
    return isinstance(source, str) and bool(re.fullmatch(r"(.+\.py|[\w.]+):[^\W\d]\w*", source))


@dataclass(frozen=True, kw_only=True)
class TorchvisionSource:
    """A class of `torchvision.datasets`, whose files are already in `root`."""

    kind: Literal["torchvision"] = "torchvision"
    name: str
    root: str
    args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """The images, and the labels that Eve must not learn."""

    source: str | TorchvisionSource = "digits"  # as text: one of BUILT_IN_SOURCES, a path, or a function's name
    secret: str | tuple[str, ...] = "label"  # one label column, or several
    group: str | None = None  # a column; all images of a group are in one split
    size: ImageSide | tuple[ImageSide, ImageSide] | None = None  # the height and width to scale and centre-crop to
    limit: Annotated[int, Interval(ge=8)] | None = None  # the approximate total; 8 is two classes in four splits
    white_level: Annotated[float, Interval(gt=0)] | None = None  # the pixel value of white; by default, it is inferred
    channels: Literal[1, 3] | None = None
    image_column: str | None = None  # of a Parquet file or of a function's records
    exclude: tuple[str, ...] | None = None  # patterns of paths; an empty list accepts files that resemble masks
    drop_unlabeled: bool = False

    def __post_init__(self) -> None:
        validate_ranges(self)
        if isinstance(self.source, str) and not self.source.strip():
            raise ValueError("source: must be a built-in name or a path")
        if not self.secret_names or not all(name.strip() for name in self.secret_names):
            raise ValueError("secret: must name a label column, or several")
        if len(self.secret_names) > MAX_SECRETS:
            raise ValueError(f"secret: names {len(self.secret_names)} columns; the limit is {MAX_SECRETS}")
        if len({name.casefold() for name in self.secret_names}) < len(self.secret_names):
            raise ValueError("secret: a column is named twice")
        if self.group is not None and not self.group.strip():
            raise ValueError("group: must name a column")

    @property
    def runs_code(self) -> bool:
        """Whether loading can execute code that the source chooses. Some of torchvision's datasets unpickle files."""
        return isinstance(self.source, TorchvisionSource) or is_function_name(self.source)

    @property
    def secret_names(self) -> tuple[str, ...]:
        return (self.secret,) if isinstance(self.secret, str) else tuple(self.secret)

    @property
    def height_width(self) -> tuple[int, int] | None:
        return (self.size, self.size) if isinstance(self.size, int) else self.size
