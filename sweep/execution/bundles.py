"""Loads any bundle for the problem of a spec: from its directory, or from a sweep's copy of a baseline."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch

from funnel.models.bundle import MANIFEST_FILE, WEIGHTS_FILE, load_bundle
from funnel.models.digests import hash_content
from funnel.models.link import Link
from funnel.sweep.spec.model import Spec

LINK_FILES = (MANIFEST_FILE, WEIGHTS_FILE, "encoder.pt2", "decoder.pt2")  # a third party's bundle has no weights

type BundleFiles = Mapping[str, bytes]  # by name


def load_spec_bundle(directory: Path, spec: Spec, device: torch.device, trust: bool) -> Link:
    link = load_bundle(directory, device, trust, spec.custom_classes, spec.argument_paths)
    return replace(link, estimate_error_db=spec.link.scheme.estimate_error_db, bob_snr_db=spec.link.bob_snr_db)


def load_bundle_files(files: BundleFiles, spec: Spec, device: torch.device, trust: bool) -> Link:
    with tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            Path(directory, name).write_bytes(content)
        return load_spec_bundle(Path(directory), spec, device, trust)


def hash_bundle_files(files: BundleFiles) -> str:
    return hash_content(repr({name: hash_content(files[name]) for name in sorted(files)}).encode())
