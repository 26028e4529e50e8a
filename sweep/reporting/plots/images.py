"""Plots what Bob and Eve obtain: their reconstructions along a front, and an attacker's confusion matrix."""

import io

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from funnel.audit.results import AttackResult
from funnel.sweep.analysis.rows import Row
from funnel.sweep.reporting.plots import style
from funnel.sweep.state import paths
from funnel.sweep.state.repository import SweepState
from funnel.sweep.storage.base import read_if_exists

MAX_TRIALS_SHOWN = 8
MAX_CLASS_NAME_LENGTH = 20


def read_example_images(state: SweepState, number: int, threat: str) -> Image.Image | None:
    """Return three rows from the trial's longest audit under `threat`: test images, Bob's and Eve's reconstructions."""
    identity, audits = state.spec.wiretaps[threat].identity, state.trials[number].audits
    keys = [key for key, record in audits.items() if record.audit.wiretap.identity == identity]
    key = max(keys, key=lambda key: audits[key].settings.steps, default=None)
    content = key and read_if_exists(state.storage, paths.get_audit_images_key(key))
    return Image.open(io.BytesIO(content), formats=["PNG"]) if content else None


def plot_reconstructions(state: SweepState, rows: list[Row]) -> Figure:
    """Plot the same test images, through the same channels, for some of `rows`, which are under one threat."""
    threat = rows[0].threat
    rows = [
        rows[index] for index in np.linspace(0, len(rows) - 1, min(MAX_TRIALS_SHOWN, len(rows))).round().astype(int)
    ]
    figure, subplots = style.create_figure(len(rows) + 1, 2, (9, 0.6 + 0.72 * (len(rows) + 1)))
    for axes in subplots:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for row, bob_axes, eve_axes in zip(rows, subplots[2::2], subplots[3::2], strict=True):
        if (grid := read_example_images(state, row.trial, threat)) is None:
            continue
        originals, bob_images, eve_images = np.split(np.asarray(grid), 3)
        for axes, images in zip(
            [*subplots[:2], bob_axes, eve_axes], [originals, originals, bob_images, eve_images], strict=True
        ):
            axes.imshow(images, interpolation="nearest")
        leakage = f"{row.leakage_bits:.2f} bits" if row.conclusive else "inconclusive"
        label = style.escape_label(f"{row.baseline or f'trial {row.trial}'}\nSSIM {row.ssim:.3f}\n{leakage}")
        bob_axes.set_ylabel(label, rotation=0, ha="right", va="center", fontsize=8)
    subplots[0].set_ylabel("original", rotation=0, ha="right", va="center", fontsize=8)
    subplots[0].set_title("Bob's reconstruction", fontsize=10)
    subplots[1].set_title(style.escape_label(f"Eve's reconstruction ({threat})"), fontsize=10)
    return figure


def plot_confusion_matrix(attack: AttackResult, class_names: tuple[str, ...], threat: str) -> Figure:
    counts, side_inches = np.array(attack.confusion), 3.5 + 0.12 * len(class_names)
    figure, (axes,) = style.create_figure(size=(side_inches + 1, side_inches))
    heatmap = axes.imshow(counts / counts.sum(1, keepdims=True).clip(1), cmap="Blues", vmin=0, vmax=1)
    labels = [style.escape_label(name[:MAX_CLASS_NAME_LENGTH]) for name in class_names]
    axes.set_xticks(range(len(labels)), labels, rotation=60, ha="right", rotation_mode="anchor", fontsize=8)
    axes.set_yticks(range(len(labels)), labels, fontsize=8)
    axes.set(xlabel="Eve's prediction", ylabel=style.escape_label(f"True {attack.secret}"))
    axes.set_title(style.escape_label(f"{attack.attacker}, {threat}"), fontsize=10)
    axes.grid(False)
    figure.colorbar(heatmap, label="Fraction of the true class")
    return figure
