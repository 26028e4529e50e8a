"""Writes and loads bundles: directories with a link that runs with PyTorch alone."""

import json
import tempfile
import zipfile
from collections.abc import Collection
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from funnel.channels.settings import LinkSettings, SchemeSettings
from funnel.core.custom import (
    CustomClass,
    find_by_basename,
    get_basename,
    list_argument_paths,
    list_class_names,
    map_arguments,
    remove_directories,
    rename_classes,
)
from funnel.core.errors import InputError
from funnel.models.digests import find_changed_module, hash_content, hash_link_sources
from funnel.models.export import load_program, save_programs
from funnel.models.link import DECODER_INPUTS, ENCODER_INPUTS, Link, restore_link
from funnel.models.settings import ModelSettings
from funnel.models.weights import serialize_weights

FORMAT = 1
MANIFEST_FILE, WEIGHTS_FILE = "link.json", "weights.safetensors"


def write_bundle(
    directory: Path, link: Link, settings: LinkSettings, model: ModelSettings, metadata: dict[str, Any], onnx: bool
) -> None:
    """Write a frozen `link` on the CPU to `directory`, and add `metadata` to its manifest."""
    weights = serialize_weights(link.networks)
    _validate_export_directory(directory, weights)
    manifest: dict[str, Any] = {
        "format": FORMAT,
        "image_shape": link.image_shape,
        "antennas": link.antenna_count,
        "symbols": link.symbol_count,
        "encoder_inputs": link.encoder_inputs,
        "decoder_inputs": link.decoder_inputs,
        "networks": {
            "model": asdict(remove_directories(model.link_networks)),
            "scheme": asdict(remove_directories(settings.scheme)),
            "bob_knows_channel": settings.bob_knows_channel,
            "bandwidth_ratio": settings.bandwidth_ratio,
            "bob_snr_db": settings.bob_snr_db,
        },
        **metadata,
    }
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory)
        save_programs(link, staging_directory, onnx)
        (staging_directory / WEIGHTS_FILE).write_bytes(weights)
        manifest["digests"] = {
            path.name: hash_content(path.read_bytes()) for path in sorted(staging_directory.iterdir())
        }
        manifest["source_digests"] = _hash_custom_sources(settings, model)
        (staging_directory / MANIFEST_FILE).write_text(json.dumps(manifest, indent=1))
        directory.mkdir(exist_ok=True)
        # The weights go first, so that an interrupted export can be repeated into the same directory.
        for path in sorted(staging_directory.iterdir(), key=lambda path: path.name != WEIGHTS_FILE):
            path.replace(directory / path.name)


def _validate_export_directory(directory: Path, weights: bytes) -> None:
    if (directory / WEIGHTS_FILE).is_file() and (directory / WEIGHTS_FILE).read_bytes() == weights:
        return
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(
            f"export directory {directory} is not empty and contains no bundle with the same weights; "
            "pass a new or empty directory"
        )


def load_bundle(
    directory: Path,
    device: torch.device,
    trust: bool = False,
    trusted_classes: Collection[str] = (),
    argument_paths: Collection[str] = (),
) -> Link:
    """Return the link in `directory`.

    With `trust`, the link is the bundle's programs. Without it, the link is restored from the bundle's weights, and
    may use no custom class but `trusted_classes`. `argument_paths` has the files that their `args` may name.
    """
    try:
        manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
        channel_count, height, width = map(int, manifest["image_shape"])
        encoder_inputs = _parse_inputs(manifest, "encoder_inputs", ENCODER_INPUTS)
        decoder_inputs = _parse_inputs(manifest, "decoder_inputs", DECODER_INPUTS)
        if isinstance(version := manifest.get("format"), int) and version > FORMAT:
            raise InputError(f"{directory} has format {version}, from a later release of Funnel; upgrade to open it")
        if trust:
            return Link(
                image_shape=(channel_count, height, width),
                antenna_count=int(manifest["antennas"]),
                symbol_count=int(manifest["symbols"]),
                encoder_inputs=encoder_inputs,
                decoder_inputs=decoder_inputs,
                encoder=load_program(directory / "encoder.pt2", device),
                decoder=load_program(directory / "decoder.pt2", device),
            )
        if "networks" not in manifest:
            raise InputError(f"Funnel did not write {directory}, and its programs can execute any code: pass `trust`")
        settings, model = _parse_settings(manifest)
        find_class = partial(_find_trusted_class, trusted_classes=trusted_classes)
        settings, model = rename_classes(settings, find_class), rename_classes(model, find_class)
        find_path = partial(find_by_basename, candidates=argument_paths)
        settings, model = map_arguments(settings, find_path), map_arguments(model, find_path)
        weights = (directory / WEIGHTS_FILE).read_bytes()
        link = restore_link(weights, settings, model, (channel_count, height, width), device)
        if changed_file := _find_changed_file(directory, manifest, link, _hash_custom_sources(settings, model)):
            raise InputError(
                f"{changed_file} has changed since {directory} was exported, so its weights do not describe its "
                "programs. Export it again, or pass `trust` to audit the programs themselves."
            )
        return link
    except KeyError as error:
        raise InputError(f"{directory / MANIFEST_FILE} is missing the key {error}") from error
    except (OSError, ValueError, TypeError, RuntimeError, SafetensorError, zipfile.BadZipFile) as error:
        raise InputError(f"{directory} is not a complete bundle: {error}") from error


def _hash_custom_sources(settings: LinkSettings, model: ModelSettings) -> dict[str, str]:
    sections = model.link_networks, settings.scheme
    return hash_link_sources(list_class_names(*sections), list_argument_paths(*sections))


def _find_changed_file(directory: Path, manifest: dict[str, Any], link: Link, sources: dict[str, str]) -> str | None:
    """Return a file of the bundle, or a module of its custom classes, that is not the one that was exported."""
    for name, digest in dict(manifest.get("digests", {})).items():
        path = directory / Path(name).name
        if path.exists() and hash_content(path.read_bytes()) != digest:
            return path.name
    # The first release's manifests have no digests. A program is a zip archive, whose tensors can be read as bytes.
    if "digests" not in manifest and not sources:
        for name, network in link.networks.named_children():
            tensors = {tensor.detach().cpu().numpy().tobytes() for tensor in network.parameters()}
            with zipfile.ZipFile(directory / f"{name}.pt2") as archive:
                if not tensors <= {archive.read(entry) for entry in archive.namelist() if "/data/weights/" in entry}:
                    return f"{name}.pt2"
    module = find_changed_module(manifest.get("source_digests", {}), sources)
    return module and f"the module or file {module}"


def _parse_inputs(manifest: dict[str, Any], key: str, valid_names: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(manifest.get(key, valid_names[:1]))
    if valid_names[0] not in names or not set(names) <= set(valid_names):
        raise ValueError(f"{key} must include {valid_names[0]}, and may include only {', '.join(valid_names)}")
    return names


def _parse_settings(manifest: dict[str, Any]) -> tuple[LinkSettings, ModelSettings]:
    link_fields = dict(manifest["networks"])
    model_fields, scheme = dict(link_fields.pop("model")), SchemeSettings(**link_fields.pop("scheme"))
    for name in ("encoder", "decoder"):
        model_fields[name] = model_fields[name] and CustomClass(**model_fields[name])
    model = ModelSettings(**model_fields).link_networks
    return LinkSettings(scheme=scheme, antennas=manifest["antennas"], **link_fields), model


def _find_trusted_class(basename: str, trusted_classes: Collection[str]) -> str:
    for name in trusted_classes:
        if get_basename(name) == basename:
            return name
    raise InputError(f"the bundle uses the class {basename}: name it in the spec, or pass `trust`")
