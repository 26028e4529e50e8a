"""Chooses the column with the images, among columns that could have them."""

from collections.abc import Sequence

from funnel.core.errors import InputError, format_suggestion
from funnel.data.readers.layout_checks import MASK_WORDS, list_words

USUAL_NAMES = ("image", "img")


def choose_image_column(candidates: Sequence[str], stated_column: str | None, location: object) -> str:
    if stated_column is not None:
        if stated_column not in candidates:
            suggestion = format_suggestion(stated_column, candidates)
            raise InputError(f"data.image_column: {location} has no images in {stated_column!r}. {suggestion}")
        return stated_column
    if all(list_words(name) & MASK_WORDS for name in candidates):
        advice = f" If {candidates[0]!r} has them, set data.image_column to it." if candidates else ""
        raise InputError(f"{location} has no column of images.{advice}")
    if len(matches := [name for name in candidates if name.casefold() in USUAL_NAMES] or candidates) > 1:
        raise InputError(f"{location} could have its images in {' or '.join(matches)}. Set data.image_column to one.")
    return matches[0]
