"""What a report may reveal of the user's images and file system."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from funnel.core.cache import get_cache_directory
from funnel.core.custom import get_basename, map_arguments, map_strings
from funnel.sweep.spec.loader import map_paths
from funnel.sweep.state.repository import SweepState
from funnel.sweep.state.serialization import to_json_value

PATH_START = r"(?:file://|~|\.\.)?/"
# The directories of a path in text. Inside quotes, their names may contain spaces.
DIRECTORY_PATTERN = re.compile(
    rf"""(?<="){PATH_START}[^"\n]*/|(?<='){PATH_START}[^'\n]*/|(?:(?<=\dm)|(?<![\w.)/])){PATH_START}(?:[^\s/"]+/)+"""
)


@dataclass(frozen=True, kw_only=True)
class Disclosure:
    images: bool = True
    paths: bool = True
    known_directories: tuple[str, ...] = ()  # they are recognised whatever characters they contain

    @classmethod
    def for_other_store(cls, state: SweepState) -> Self:
        directories = [str(state.storage), str(Path.home()), str(get_cache_directory())]

        def record_path(path: str) -> str:
            directories.extend([path, str(Path(path).parent)])
            return path

        map_paths(to_json_value(state.spec), record_path)
        known_directories = tuple(sorted((d for d in set(directories) if d.count("/") > 1), key=lambda d: (-len(d), d)))
        return cls(images=state.spec.tracking.upload_images, paths=False, known_directories=known_directories)

    def redact_text(self, text: str) -> str:
        """Return `text`, with each path reduced to its file name unless paths may be revealed."""
        if self.paths:
            return text
        for directory in self.known_directories:
            text = text.replace(f"{directory}/", "/directory/")
        for directory in self.known_directories:
            text = text.replace(directory, get_basename(directory))
        return DIRECTORY_PATTERN.sub("", text)

    def redact_value(self, value: Any) -> Any:
        """Return the JSON `value` with each of its strings redacted."""
        return map_strings(value, self._redact_string)

    def redact_state(self, state: SweepState) -> SweepState:
        """Return `state` as it may appear in reports. The parameters and the arguments of its trials may be paths."""
        if self.paths:
            return state
        redacted = state.copy()
        for number, trial_state in state.trials.items():
            trial = trial_state.trial
            trial = replace(
                trial, params=self.redact_value(trial.params), recipe=map_arguments(trial.recipe, self._redact_string)
            )
            redacted.trials[number] = replace(trial_state, trial=trial)
        return redacted

    def _redact_string(self, text: str) -> str:
        return (
            get_basename(text) if not self.paths and re.fullmatch(f"{PATH_START}.+", text) else self.redact_text(text)
        )
