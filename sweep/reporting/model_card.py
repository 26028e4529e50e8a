"""The model card: what a link is, what was measured, and what the measurements do not show."""

from collections.abc import Sequence
from dataclasses import replace

from funnel.core.custom import get_basename, rename_classes
from funnel.models.link import Link
from funnel.sweep.analysis.rows import Row
from funnel.sweep.reporting.formatting import format_metric_cells, format_params, format_threat, list_footnotes
from funnel.sweep.reporting.markdown import escape_cells, escape_markdown, format_markdown_table
from funnel.sweep.spec.model import Spec
from funnel.sweep.state.records import DataSummary
from funnel.training.settings import TrialConfig

TEMPLATE = """\
# A Deep-JSCC link

## The link

- Images of shape {shape}, each sent as {symbols} complex symbols
  from {antennas} antennas at a mean power of 1.
- Scheme {scheme}; trained for a {channel} channel with Bob at {bob_snr_db:g} dB.
- Training: {training}. The data's fingerprint is {fingerprint}.

## Threats and metrics

{metrics}

## Limits of the claim

- `bits` is a lower bound. It is what these attackers extracted, and a stronger one may learn more.
- The upper bound holds for every attacker, with 97.5% confidence. If it equals the secret's entropy, it proves nothing.
- The metrics hold for these secrets, these threats, and images like the test split.
  Any other property of an image may leak.
- Each image is sent once. An Eve who receives the same or related images again learns more.
- The channel is simulated: slow flat fading, perfect timing, and linear amplifiers.
- Means hide the worst cases. `p5` is the 5th percentile of Bob's SSIM, and `best tenth` is the leakage in the top
  decile of Eve's SNR.

## Use

A `.pt2` file can execute any code, so load only those from a source that you trust.

```python
import torch

encoder = torch.export.load("encoder.pt2").module()
decoder = torch.export.load("decoder.pt2").module()
{noise}codewords = encoder({encoder_inputs})
decoded = decoder({decoder_inputs})
```

{inputs}
"""

NOISE_SNIPPET = """\
# Noise that repeats can be cancelled, so it comes from the operating system's entropy.
import os
bits = torch.frombuffer(bytearray(os.urandom(4 * len(images) * {antennas} * {symbols} * 2)), dtype=torch.int32)
noise = torch.special.ndtri((bits.double() + 0.5) / 2**32 + 0.5).float().view(-1, {antennas}, {symbols}, 2)
"""
INPUT_DESCRIPTIONS = {
    "images": "[B, {shape}] in [0, 1]",
    "bob_gains": "[B, {antennas}, 2], the gains of Bob's channel",
    "snr_db": "[B], Bob's SNR",
    "received": "[B, {symbols}, 2], the signal at Bob's antenna",
}
NOT_AUDITED = "This link has not been audited, so its leakage is unknown. Run `funnel audit` on it."


def render_model_card(
    spec: Spec, config: TrialConfig, networks: Link, data: DataSummary, rows: Sequence[Row], limits: str | None
) -> str:
    """Return the card's Markdown. `rows` has the link's row under each threat, or is empty if it has no audit.

    `limits` describes those under which the link was picked, if they are known.
    """
    config = rename_classes(config, get_basename)
    link, training = config.link, replace(config.training, loss=config.training.loss_name)
    dimensions = {
        "shape": ", ".join(map(str, data.image_shape)),
        "antennas": link.antennas,
        "symbols": link.count_symbols(data.image_shape),
    }
    field_names = ("loss", "w", "alpha", "eves", "eve_snr_db", "steps") if training.w else ("w", "alpha", "steps")
    return TEMPLATE.format(
        **dimensions,
        scheme=escape_markdown(link.scheme.kind),
        channel=escape_markdown(link.channel.identity),
        bob_snr_db=link.bob_snr_db,
        training=escape_markdown(format_params({name: getattr(training, name) for name in field_names})),
        fingerprint=data.fingerprint,
        metrics=_render_metrics(spec, data, rows, limits) if rows else NOT_AUDITED,
        noise=NOISE_SNIPPET.format(**dimensions) if "noise" in networks.encoder_inputs else "",
        encoder_inputs=", ".join(networks.encoder_inputs),
        decoder_inputs=", ".join(networks.decoder_inputs),
        inputs="\n".join(
            f"- `{name}`: {description.format(**dimensions)}"
            for name, description in INPUT_DESCRIPTIONS.items()
            if name in (*networks.encoder_inputs, *networks.decoder_inputs)
        ),
    )


def _render_metrics(spec: Spec, data: DataSummary, rows: Sequence[Row], limits: str | None) -> str:
    attackers = ", ".join(f"{a.name} ({spec.audit.get_attacker_steps(a)} steps)" for a in spec.audit.attackers)
    table = [
        escape_cells(
            {"threat": row.threat, "eavesdroppers": format_threat(spec, row.threat)}
            | format_metric_cells(row)
            | {"converged": "yes" if row.confirmed else "no"}
        )
        for row in rows
    ]
    paragraphs = [
        f"Trial {rows[0].trial} of the sweep {escape_markdown(rows[0].sweep)}, on {data.images['test']:,} test images. "
        f"The attackers of the full audit: {escape_markdown(attackers)}.",
        *([f"Limits requested: {escape_markdown(limits)}."] if limits else []),
        format_markdown_table(table),
        "\n".join(f"- {escape_markdown(note)}" for note in list_footnotes(rows)),
    ]
    return "\n\n".join(paragraphs)
