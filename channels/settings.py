"""The `link` section of a spec, and the traits of each scheme. This module does not import PyTorch."""

import hashlib
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Interval

from funnel.core.custom import ClassName, get_basename, is_class_name, remove_directories
from funnel.core.errors import InputError
from funnel.core.validation import NonNegativeFloat, PositiveInt, validate_ranges

MAX_EVES = 64
MAX_SNR_DB = 100

Decibels = Annotated[float, Interval(ge=-MAX_SNR_DB, le=MAX_SNR_DB)]
EveCount = Annotated[int, Interval(ge=1, le=MAX_EVES)]


@dataclass(frozen=True, kw_only=True)
class SchemeTraits:
    """Everything about a transmission scheme that code outside its class depends on."""

    entry_point: str  # its subclass of `Scheme`, as `module:Class`
    min_antennas: int = 1
    has_pilots: bool = True
    default_signal_share: float | None = 1.0  # None if the image always has all of the power
    encoder_inputs: tuple[str, ...] = ("images",)


SCHEME_TRAITS = {
    "plain": SchemeTraits(
        entry_point="funnel.channels.schemes:PlainScheme", has_pilots=False, default_signal_share=None
    ),
    "pilots": SchemeTraits(entry_point="funnel.channels.schemes:PilotScheme"),
    "space_time": SchemeTraits(entry_point="funnel.channels.space_time:SpaceTimeScheme", min_antennas=2),
    "artificial_noise": SchemeTraits(
        entry_point="funnel.channels.schemes:ArtificialNoiseScheme",
        min_antennas=2,
        default_signal_share=0.03,
        encoder_inputs=("images", "bob_gains", "noise"),
    ),
}


def _validate_args(kind: str, args: dict[str, Any]) -> None:
    if args and not is_class_name(kind):
        raise ValueError(f"args: only a custom class takes arguments, and {kind} is built in")


@dataclass(frozen=True, kw_only=True)
class ChannelSettings:
    """The distribution of the gains. Each gain has a mean power of 1, and is constant for one image."""

    kind: Literal["awgn", "rayleigh", "nakagami", "rician", "measured"] | ClassName = "rayleigh"
    args: dict[str, Any] = field(default_factory=dict, hash=False)  # for a user's class
    m: Annotated[float, Interval(ge=0.5)] = 3.0  # nakagami
    k_factor: NonNegativeFloat = 3.0  # rician: direct over scattered power, not in dB
    gains: str | None = None  # measured: the path of a file
    antenna_axis: int | None = None  # measured; one antenna needs none
    variable: str | tuple[str, str] | None = (
        None  # measured: the array's name, or those of its real and imaginary parts
    )
    complex_axis: int | None = None  # measured: of the real and the imaginary part
    path_axis: int | None = None  # measured: of an impulse response's paths, which are summed
    drop_axis: int | None = None  # measured: along which `drop_indices` are omitted
    drop_indices: tuple[int, ...] = ()
    path_loss: Literal["keep", "normalize"] | None = None  # measured: is required if the gains' power varies widely
    fingerprint: str | None = None  # of a measured channel's gains, or of a class's files; set when they are read

    def __post_init__(self) -> None:
        validate_ranges(self)
        _validate_args(self.kind, self.args)
        if self.kind == "measured" and self.gains is None:
            raise ValueError("gains: is required with `kind: measured`")
        if (self.drop_axis is None) != (not self.drop_indices):
            raise ValueError("drop_axis: must be given together with drop_indices")
        measured_fields = ("gains", "antenna_axis", "complex_axis", "path_axis", "drop_axis", "path_loss")
        kind_by_field = {"m": "nakagami", "k_factor": "rician"} | dict.fromkeys(measured_fields, "measured")
        for name, kind in kind_by_field.items():
            if self.kind != kind and getattr(self, name) != getattr(ChannelSettings, name):
                raise ValueError(f"{name}: belongs to `kind: {kind}`, but the kind is {self.kind}")

    @property
    def identity(self) -> str:
        """A string that is equal for equal distributions, whatever the path of the gains. File names depend on it."""
        if is_class_name(self.kind):
            args = remove_directories(self).args  # the fingerprint covers the files that they name
            digest = hashlib.sha256(repr((sorted(args.items()), self.fingerprint)).encode()).hexdigest()[:8]
            return f"{get_basename(self.kind)}-{digest}"
        parameter = {"nakagami": f"{self.m:g}", "rician": f"{self.k_factor:g}", "measured": self.fingerprint}
        return f"{self.kind}-{parameter[self.kind]}" if self.kind in parameter else self.kind


@dataclass(frozen=True, kw_only=True)
class SchemeSettings:
    """The mapping from the encoder's output to the antennas."""

    kind: Literal["plain", "pilots", "space_time", "artificial_noise"] | ClassName = "pilots"
    args: dict[str, Any] = field(default_factory=dict, hash=False)  # for a user's class
    pilots: PositiveInt = 8
    signal_share: Annotated[float, Interval(ge=1e-6, le=1)] | None = None  # the image's fraction of the power
    estimate_error_db: Decibels = -30.0  # the error power of Alice's estimate of Bob's gains

    def __post_init__(self) -> None:
        validate_ranges(self)
        _validate_args(self.kind, self.args)

    @property
    def traits(self) -> SchemeTraits:
        return SchemeTraits(entry_point=self.kind) if is_class_name(self.kind) else SCHEME_TRAITS[self.kind]

    @property
    def effective_signal_share(self) -> float:
        default = self.traits.default_signal_share
        return 1.0 if default is None else self.signal_share or default


@dataclass(frozen=True, kw_only=True)
class LinkSettings:
    """The radio link from Alice to Bob."""

    scheme: SchemeSettings = field(default_factory=SchemeSettings)
    channel: ChannelSettings = field(default_factory=ChannelSettings)
    antennas: Annotated[int, Interval(ge=1, le=256)] = 4
    bandwidth_ratio: Annotated[float, Interval(ge=1e-6, le=16)] = 1 / 3
    bob_snr_db: Decibels = 20.0
    bob_knows_channel: bool = False  # he equalises with his exact gains, and no pilots are sent

    def __post_init__(self) -> None:
        validate_ranges(self)
        if self.antennas < (min_antennas := self.scheme.traits.min_antennas):
            raise ValueError(f"antennas: the {self.scheme.kind} scheme needs {min_antennas}, not {self.antennas}")
        if self.bob_knows_channel and self.scheme.kind == "plain" and self.antennas > 1:
            raise ValueError("bob_knows_channel: with the plain scheme, Bob can equalise only one antenna")

    @property
    def pilot_count(self) -> int:
        return self.scheme.pilots if self.scheme.traits.has_pilots and not self.bob_knows_channel else 0

    def count_symbols(self, image_shape: tuple[int, int, int]) -> int:
        """Return k, the number of complex symbols for an image of `image_shape`, pilots included."""
        channel_count, height, width = image_shape
        symbol_count = round(self.bandwidth_ratio * channel_count * height * width)
        if symbol_count <= self.pilot_count:
            raise InputError(
                f"link.bandwidth_ratio: gives {symbol_count} symbols for images of shape {image_shape}; "
                f"the {self.scheme.kind} scheme needs at least {self.pilot_count + 1}"
            )
        return symbol_count
