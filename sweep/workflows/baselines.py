"""Validates the spec's `baselines`, and copies their bundles to the sweep directory, where every node can read them."""

from pathlib import Path

from funnel.core.errors import InputError
from funnel.models.device import CPU
from funnel.models.layers import Shape
from funnel.sweep.execution.bundles import LINK_FILES, BundleFiles, hash_bundle_files, load_spec_bundle
from funnel.sweep.spec.model import Params, Spec
from funnel.sweep.state import paths
from funnel.sweep.state.records import Baseline
from funnel.sweep.storage.base import Storage
from funnel.sweep.workflows.preflight import validate_link


def read_baselines(spec: Spec, image_shape: Shape, trust: bool) -> list[tuple[Baseline, BundleFiles]]:
    """Return each baseline and its files, or raise `InputError` if one does not suit the spec's problem."""
    baselines: list[tuple[Baseline, BundleFiles]] = []
    for name, directory in spec.baselines.items():
        try:
            params = {"baseline": name} | _compare_dimensions(Path(directory), spec, image_shape, trust)
        except InputError as error:
            raise InputError(f"baselines.{name}: {error}") from error
        files = {file: path.read_bytes() for file in LINK_FILES if (path := Path(directory, file)).exists()}
        baselines.append((Baseline(digest=hash_bundle_files(files), params=params), files))
    return baselines


def store_baseline(storage: Storage, baseline: Baseline, files: BundleFiles) -> None:
    for name, content in files.items():
        storage.write(f"{paths.get_baseline_prefix(baseline.digest)}/{name}", content)


def _compare_dimensions(directory: Path, spec: Spec, image_shape: Shape, trust: bool) -> Params:
    """Return the bundle's numbers of antennas and of symbols and Bob's knowledge, where they differ from the spec's."""
    link = load_spec_bundle(directory, spec, CPU, trust)
    if link.image_shape != image_shape:
        raise InputError(f"the bundle takes images of shape {link.image_shape}, but the data's is {image_shape}")
    if link.antenna_count != spec.link.antennas and any(channel.gains for channel in spec.channels):
        raise InputError(
            f"the bundle has {link.antenna_count} antennas, but the measured gains have {spec.link.antennas}"
        )
    validate_link(link, CPU, "the bundle's ")
    expected = {
        "antennas": spec.link.antennas,
        "symbols": spec.link.count_symbols(image_shape),
        "bob_knows_channel": spec.link.bob_knows_channel,
    }
    actual = {
        "antennas": link.antenna_count,
        "symbols": link.symbol_count,
        "bob_knows_channel": "bob_gains" in link.decoder_inputs,
    }
    return {name: value for name, value in actual.items() if value != expected[name]}
