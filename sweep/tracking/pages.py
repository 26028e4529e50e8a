"""Renders the sweep's page and each trial's as Markdown artifacts. MLflow would collapse a run's description."""

import shlex
import textwrap
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from funnel.sweep.analysis.rows import Row
from funnel.sweep.reporting.disclosure import Disclosure
from funnel.sweep.reporting.formatting import (
    format_metric_cells,
    format_params,
    format_row_cells,
    format_threat,
    list_columns,
    list_footnotes,
)
from funnel.sweep.reporting.markdown import escape_cells, escape_markdown, format_markdown_table
from funnel.sweep.reporting.status import SweepStatus
from funnel.sweep.state.repository import SweepState, TrialState
from funnel.sweep.tracking.artifacts import EXPLORER_FILE, LOG_FILE

PAGE_FILE = "README.md"
UI_MODE = "workflowType=machine_learning"  # MLflow's other mode hides the runs
DEPLOYMENT_NOTE = "To deploy it, export or register it. With `--max-leakage BITS`, its audit is first confirmed."
MAX_PAGE_ROWS = 300  # MLflow shows a file of over 100 KiB as source text
OMITTED_COLUMNS = ("p5", "PSNR", "mean PSNR", "best tenth", "settings")  # MLflow gives every column the same width
# A saved view of the runs table. Without their parent among its results, MLflow does not collapse the trials' runs.
TABLE_VIEW_KEY = "trials"
TABLE_VIEW = {
    "searchFilter": "tags.`funnel.trial` != '-1'",
    "orderByKey": "metrics.`ssim`",
    "selectedColumns": [
        *(f"metrics.`{name}`" for name in ("ssim", "leakage_bits", "leakage_upper_bound_bits")),
        *(f"tags.`{name}`" for name in ("on_front", "audit", "confirmed")),
    ],
}


@dataclass(frozen=True)
class RunUrls:
    """Builds URLs within MLflow's UI."""

    experiment_id: str
    sweep_run_id: str
    trial_run_ids: Mapping[int, str]
    url_scheme: str  # the server's: http or https

    @property
    def runs_table_url(self) -> str:
        return f"#/experiments/{self.experiment_id}/runs?{UI_MODE}&viewStateShareKey={TABLE_VIEW_KEY}"

    def get_artifact_url(self, run_id: str, name: str = PAGE_FILE) -> str:
        return f"#/experiments/{self.experiment_id}/runs/{run_id}/artifacts/{name}?{UI_MODE}"

    def get_new_tab_url(self, run_id: str, name: str) -> str:
        """MLflow ignores a link to another artifact of the open run, but opens a new tab if the URL has a query."""
        return f"?show={name}{self.get_artifact_url(run_id, name)}"

    def format_image(self, run_id: str, path: Path) -> str:
        """MLflow requires a URL scheme. Without a host after it, browsers still treat the URL as relative."""
        checksum = zlib.crc32(path.read_bytes())  # changes the URL of a changed image, which a browser may have cached
        return f"![{path.stem}]({self.url_scheme}:get-artifact?path={path.name}&run_uuid={run_id}&v={checksum})"


def render_sweep_page(
    state: SweepState,
    status: SweepStatus,
    rows_by_threat: Mapping[str, list[Row]],
    urls: RunUrls,
    artifact_directory: Path,
) -> str:
    def format_images(pattern: str) -> list[str]:
        return [urls.format_image(urls.sweep_run_id, path) for path in artifact_directory.glob(pattern)]

    spec, explorer_url = state.spec, urls.get_new_tab_url(urls.sweep_run_id, EXPLORER_FILE)
    blocks = [
        f"**{status.state.capitalize()}**; {'; '.join(status.describe_counts())}.",
        f"[Explore the front]({explorer_url}) · [All trials]({urls.runs_table_url})",
    ]
    for index, threat in sorted(enumerate(spec.threats), key=lambda item: item[1] != spec.objective_threat):
        files = {
            "PDF": f"front-{index}.pdf",
            "Full table": f"trials-{index}.json",
        }
        blocks += [
            f"### Against {escape_markdown(threat)}: {escape_markdown(format_threat(spec, threat))}",
            *format_images(f"front-{index}.png"),
            " · ".join(f"[{label}]({urls.get_new_tab_url(urls.sweep_run_id, name)})" for label, name in files.items()),
            *_render_trial_table(rows_by_threat[threat], urls, MAX_PAGE_ROWS // len(rows_by_threat)),
            " ".join(map(escape_markdown, list_footnotes(rows_by_threat[threat]))),
            *format_images(f"pictures-{index}.png"),
        ]
    return "\n\n".join([*blocks, "### The search", *format_images("parameters.png"), *format_images("hypervolume.png")])


def render_trial_page(
    state: SweepState,
    trial_state: TrialState,
    rows: list[Row],
    urls: RunUrls,
    disclosure: Disclosure,
    artifact_directory: Path,
) -> str:
    number, run_id = trial_state.trial.number, urls.trial_run_ids[trial_state.trial.number]
    links = [f"[Back to the front]({urls.get_artifact_url(urls.sweep_run_id)})"]
    for label, name in {"Every attacker": "attackers.json", "Log": LOG_FILE}.items():
        links += [f"[{label}]({urls.get_new_tab_url(run_id, name)})"] if (artifact_directory / name).exists() else []
    params = rows[0].params if rows else trial_state.trial.params
    blocks = [" · ".join(links), f"### Trial {number}: {escape_markdown(format_params(params))}"]
    if trial_state.failure:
        return "\n\n".join([*blocks, f"**Failed:** {escape_markdown(disclosure.redact_text(trial_state.failure))}"])
    if not rows:
        return "\n\n".join(
            [*blocks, "It has not been audited yet." if trial_state.result else "It is not trained yet."]
        )
    cells_by_threat = {
        row.threat: {"front": _describe_position(row)} | format_metric_cells(row) | {"attacker": row.attacker}
        for row in rows
    }
    table = [
        escape_cells({"": name} | {threat: cells.get(name, "") for threat, cells in cells_by_threat.items()})
        for name in list_columns(cells_by_threat.values())
    ]
    command = ["funnel", "pick", str(state.storage) if disclosure.paths else "DIR", "--trial", str(number)]
    command += ["--trust"] if trial_state.trial.recipe.link_classes else []
    commands = "\n".join(f"{shlex.join(command)} {option}" for option in ("--export bundle", "--register NAME"))
    images = [path for name in ("pictures", "confusion") for path in sorted(artifact_directory.glob(f"{name}-*.png"))]
    blocks += [
        format_markdown_table(table),
        " ".join(map(escape_markdown, list_footnotes(rows))),
        *([] if rows[0].baseline else [DEPLOYMENT_NOTE, textwrap.indent(commands, "    ")]),
        *(urls.format_image(run_id, path) for path in images),
    ]
    return "\n\n".join(blocks)


def _describe_position(row: Row) -> str:
    if row.baseline or row.replicate_of is not None:
        return "not a candidate"
    return "the knee" if row.knee else "on it" if row.on_front else "off it"


def _render_trial_table(rows: list[Row], urls: RunUrls, max_count: int) -> list[str]:
    """Return the Markdown blocks of a table with up to `max_count` of `rows`, the front's first."""
    if not rows:
        return ["No trial has been audited yet."]
    table = []
    for row in sorted(rows, key=lambda row: not row.is_listed)[:max_count]:
        cells = escape_cells(
            {name: cell for name, cell in format_row_cells(row).items() if name not in OMITTED_COLUMNS}
        )
        label = f"{cells['trial']} {escape_markdown(row.role or '')}".strip()
        table.append(cells | {"trial": f"[{label}]({urls.get_artifact_url(urls.trial_run_ids[row.trial])})"})
    omitted_note = [f"{len(rows) - max_count} more trials are in the full table."] if len(rows) > max_count else []
    return [format_markdown_table(table), *omitted_note]
