"""The exceptions that Funnel raises for expected failures.

A message names a parameter of the Python API in backticks. The command line replaces that name with its flag.
"""

from collections.abc import Iterable
from difflib import get_close_matches


class FunnelError(Exception):
    """The operation did not complete (exit status 1)."""


class InputError(FunnelError):
    """An argument, a spec or a file from the user is invalid (exit status 2)."""


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence with the valid name that is most similar to `name`, or with all of them if none is similar."""
    names = list(valid_names)
    if matches := get_close_matches(name, names, n=1, cutoff=0.5):
        return f"Did you mean {matches[0]!r}?"
    return f"Choose from: {', '.join(names)}."
