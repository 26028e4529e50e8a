"""Adds a registration to MLflow's model registry."""

import json
import math
import tempfile
import warnings
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from funnel.core.errors import InputError
from funnel.sweep.analysis.rows import list_trial_rows
from funnel.sweep.reporting.disclosure import Disclosure
from funnel.sweep.reporting.formatting import format_metric_cells, format_threat
from funnel.sweep.reporting.markdown import escape_markdown
from funnel.sweep.state.records import Registration
from funnel.sweep.state.repository import SweepState
from funnel.sweep.state.serialization import compute_digest
from funnel.sweep.tracking.pages import RunUrls

ALIAS, CONTENT_TAG = "picked", "funnel.content"


def ensure_model_version(
    client: MlflowClient,
    state: SweepState,
    registration: Registration,
    urls: RunUrls,
    disclosure: Disclosure,
    trusted_classes: Collection[str],
) -> str:
    """Return the number of a version with the registration's trial, audit and limits. Create one if there is none."""
    name, run_id = registration.name, urls.trial_run_ids[registration.trial]
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code == "INVALID_PARAMETER_VALUE":
            raise InputError(f"MLflow rejects the model name {name!r}: {error}") from error
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    description, tags = _describe_version(state, registration, urls)
    result = state.trials[registration.trial].result
    tags[CONTENT_TAG] = digest = compute_digest(description, result and result.weights_digest)
    versions = [v for v in client.search_model_versions(f"name = '{name}'") if v.tags.get(CONTENT_TAG) == digest]
    if not versions:
        artifact_path = f"model-{digest}"  # each version keeps its own card
        _log_model(client, state, registration, run_id, artifact_path, disclosure, trusted_classes)
        source = f"{client.get_run(run_id).info.artifact_uri}/{artifact_path}"
        versions = [client.create_model_version(name, source, run_id, tags, description=description)]
    return str(versions[0].version)


def _describe_version(state: SweepState, registration: Registration, urls: RunUrls) -> tuple[str, dict[str, str]]:
    """Return a version's description in Markdown, and its tags."""
    rows, limits = list_trial_rows(state, registration.trial), registration.limits or "not recorded"
    trial_url = urls.get_artifact_url(urls.trial_run_ids[registration.trial])
    lines = [
        f"[Trial {registration.trial} of {escape_markdown(state.metadata.name)}]({trial_url}). "
        f"Limits: {escape_markdown(limits)}.\n"
    ]
    tags = {"trial": str(registration.trial), "limits": limits}
    for row in sorted(rows, key=lambda row: row.threat == (registration.threat or state.spec.objective_threat)):
        cells = {k: cell for k, cell in format_metric_cells(row).items() if k.endswith(("SSIM", "bits", "upper bound"))}
        metrics = ", ".join(f"{label} {cell}" for label, cell in cells.items())
        lines.insert(1, f"- {escape_markdown(f'{row.threat} ({format_threat(state.spec, row.threat)}): {metrics}')}")
        tags |= {
            "threat": row.threat,
            "ssim": f"{row.ssim:.3f}",
            "leakage_bits": f"{row.leakage_bits:.3f}" if row.conclusive else "inconclusive",
            "leakage_upper_bound_bits": f"{math.ceil(1000 * row.leakage_upper_bound_bits) / 1000:.3f}",
        }
    return "\n".join(lines), tags


def _log_model(
    client: MlflowClient,
    state: SweepState,
    registration: Registration,
    run_id: str,
    artifact_path: str,
    disclosure: Disclosure,
    trusted_classes: Collection[str],
) -> None:
    from mlflow import pyfunc
    from mlflow.models import Model

    from funnel.sweep.reporting.export import export_trial  # PyTorch is slow to import

    # MLflow re-enables its own warnings, so they are recorded and discarded instead of ignored.
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(record=True):
        bundle_directory, model_directory = Path(directory, "bundle"), Path(directory, "model")
        export_trial(state, registration.trial, bundle_directory, trusted_classes, limits=registration.limits)
        manifest_path = bundle_directory / "link.json"  # the arguments of custom classes may be paths
        manifest_path.write_text(json.dumps(disclosure.redact_value(json.loads(manifest_path.read_bytes())), indent=1))
        code_path = Path(__file__).with_name("pyfunc_model.py")
        # A signature cannot describe alternative inputs, and this model takes Alice's or Bob's.
        pyfunc.save_model(
            model_directory,
            python_model=code_path,
            artifacts={"bundle": str(bundle_directory)},
            signature=False,
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "numpy")],
        )
        model = Model.load(model_directory)  # its description has this machine's paths
        flavor = model.flavors[pyfunc.FLAVOR_NAME]
        flavor["model_code_path"], flavor["artifacts"]["bundle"]["uri"] = code_path.name, bundle_directory.name
        model.save(str(model_directory / "MLmodel"))
        client.log_artifacts(run_id, str(model_directory), artifact_path)
