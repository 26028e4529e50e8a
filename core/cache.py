"""The location of Funnel's cache on this machine."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def get_cache_directory() -> Path:
    """Return `$FUNNEL_CACHE` if it is set, or else the user's cache directory."""
    return Path(os.environ.get("FUNNEL_CACHE") or user_cache_path("funnel")).expanduser().absolute()
