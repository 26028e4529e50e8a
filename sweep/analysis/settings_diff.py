"""Finds the settings in which trials differ. After a sweep is extended, those are more than the searched ones."""

from collections.abc import Iterable, Iterator
from typing import Any

from funnel.core.custom import get_basename, is_class_name, remove_directories
from funnel.sweep.spec.model import Params, ParamValue, shorten_param
from funnel.sweep.state.records import Trial
from funnel.sweep.state.serialization import to_json_value


def list_distinguishing_params(trials: Iterable[Trial]) -> dict[int, Params]:
    """Return each trial's searched parameters, and every setting in which it differs from another.

    The undefended links differ from the rest by design, so they are compared only with each other.
    """
    groups: dict[bool, list[Trial]] = {}
    params: dict[Any, Params] = {}
    others: list[Trial] = []
    for trial in trials:
        (groups.setdefault(trial.origin == "undefended", []) if trial.is_candidate else others).append(trial)
    for group in groups.values():
        settings = list(map(_flatten_recipe, group))
        names = dict.fromkeys(name for values in settings for name in values)
        differing = [name for name in names if any(values.get(name) != settings[0].get(name) for values in settings)]
        for trial, values in zip(group, settings, strict=True):
            searched = set(map(shorten_param, trial.params))
            params[trial.number] = {
                k: get_basename(str(v)) if is_class_name(v) else v for k, v in trial.params.items()
            } | {n: values[n] for n in differing if n in values and n not in searched}
    for trial in others:
        is_replicate = trial.replicate_of is not None
        params[trial.number] = (
            params.get(trial.replicate_of, {}) | {"seed": trial.recipe.seed} if is_replicate else trial.params
        )
    return params


def _flatten_recipe(trial: Trial) -> Params:
    recipe = to_json_value(remove_directories(trial.recipe))
    del recipe["link"]["channel"]  # all trials share it, but the path of its gains may change
    del recipe["model"]["weights"]  # their digest identifies them
    return {shorten_param(name): value for name, value in _iterate_leaves(recipe)}


def _iterate_leaves(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, ParamValue]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _iterate_leaves(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, str(value) if isinstance(value, list) else value
