"""The front explorer: one HTML page that needs no network, and works in a sandboxed frame."""

import json
from importlib import resources
from pathlib import Path

from funnel.core.files import write_atomically
from funnel.sweep.analysis.rows import resolve_threat
from funnel.sweep.reporting.disclosure import Disclosure
from funnel.sweep.reporting.explorer.page_data import build_page_data
from funnel.sweep.state.driver_status import DriverStatus, read_driver_status
from funnel.sweep.state.repository import SweepState

SCRIPTS = ("selection.js", "chart.js", "page.js")


def render_explorer(state: SweepState, driver: DriverStatus, disclosure: Disclosure, threat: str | None = None) -> str:
    """Return the page, which opens with the limits applied to `threat`, or else to every threat."""
    files = resources.files(__name__)
    data = json.dumps(
        build_page_data(state, driver, disclosure) | {"threat": threat}, allow_nan=False, separators=(",", ":")
    )
    escaped_data = data.replace("<", r"\u003c")  # so that no name can end the script element
    script = "\n".join([f"const sweep = {escaped_data};", *((files / name).read_text("utf-8") for name in SCRIPTS)])
    return f"{(files / 'page.html').read_text('utf-8')}<script>\n{script}</script>\n"


def save_explorer(state: SweepState, threat: str | None, path: Path) -> None:
    threat = threat and resolve_threat(state.spec, threat)
    page = render_explorer(state, read_driver_status(state.storage), Disclosure(), threat)
    write_atomically(path, page.encode(), is_private=True)
