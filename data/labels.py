"""Converts label columns to class indices."""

import math
import re
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from funnel.core.errors import InputError
from funnel.data.dataset import Secret
from funnel.data.readers.source import Source
from funnel.data.settings import DataSettings

MAX_CLASSES = 10_000


def drop_unlabeled_rows(source: Source, settings: DataSettings) -> Source:
    """Return `source` without the rows in which a secret or the group is empty."""
    columns = [source.get_column(name, "data.secret") for name in settings.secret_names]
    columns += [source.get_column(settings.group, "data.group")] if settings.group else []
    rows = np.flatnonzero([all(map(_normalize_label, values)) for values in zip(*columns, strict=True)])
    if not len(rows):
        raise InputError(f"data.secret: no image of {source.name} has every label.")
    return source.select_rows(rows)


def read_secret(source: Source, name: str) -> tuple[Secret, NDArray[np.int64]]:
    """Return the secret in the column `name`, and each row's class index."""
    classes, labels = encode_column(source, name, "data.secret")
    if len(classes) == 1:
        raise InputError(
            f"data.secret: {name!r} is {classes[0]!r} for every image in {source.name}; a secret needs two classes."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"data.secret: {name!r} has {len(classes):,} values in {source.name}; the limit is {MAX_CLASSES:,} classes."
        )
    return Secret(name, classes), labels


def encode_column(source: Source, name: str, spec_field: str) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    """Return the distinct values of the column `name` in natural order, and each row's index among them."""
    texts = [_normalize_label(value) for value in source.get_column(name, spec_field).tolist()]
    if "" in texts:
        raise InputError(
            f"{source.locate_row(texts.index(''))}: the column {name!r} is empty. "
            "To omit such images, set data.drop_unlabeled to true."
        )
    # "Male" and "male" are one class, but "A" and "a" may be two.
    key_by_text = {text: text.casefold() if len(text) > 1 else text for text in sorted(set(texts), reverse=True)}
    text_by_key = {key: text for text, key in key_by_text.items()}
    index_by_key = {key: index for index, key in enumerate(sorted(text_by_key, key=_get_natural_sort_key))}
    indices = np.array([index_by_key[key_by_text[text]] for text in texts], np.int64)
    return tuple(text_by_key[key] for key in index_by_key), indices


def _normalize_label(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    text = normalize("NFC", " ".join(text.split()))  # macOS writes é as two code points
    # A data frame turns the integer 3 into 3.0.
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text


def _get_natural_sort_key(text: str) -> tuple[float, str]:
    return (float(text) if re.fullmatch(r"-?\d+(\.\d+)?", text) else math.inf, text)
