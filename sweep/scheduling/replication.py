"""Decides which trials are retrained from independent seeds, and builds those replicates."""

from dataclasses import replace

from funnel.sweep.analysis.rows import list_rows
from funnel.sweep.state import paths
from funnel.sweep.state.records import Trial
from funnel.sweep.state.repository import SweepState
from funnel.sweep.state.serialization import compute_digest

SEED_STRIDE = 1_000_003  # keeps a replicate's seed apart from those that a spec searches


def count_missing_replicates(state: SweepState) -> int:
    return len(_list_missing_replicates(state))


def build_next_replicate(state: SweepState) -> Trial | None:
    """Return the next replicate that the current fronts need, if any."""
    missing = _list_missing_replicates(state)
    return _build_replicate(state, *missing[0]) if missing else None


def _list_missing_replicates(state: SweepState) -> list[tuple[int, int]]:
    """Return the original's number and the index, from 1, of each missing replicate of a trial that needs them."""
    if not state.spec.replicates:
        return []
    numbers = {row.trial for threat in state.spec.threats for row in list_rows(state, threat) if row.on_front}
    numbers |= {
        number for number, t in state.trials.items() if t.trial.origin in ("undefended", "include") and t.is_trained
    }
    keys = ((number, index) for index in range(1, state.spec.replicates + 1) for number in sorted(numbers))
    existing = _index_replicates(state)
    return [key for key in keys if key not in existing]


def _index_replicates(state: SweepState) -> dict[tuple[int | None, int], int]:
    return {(t.trial.replicate_of, t.trial.replicate_index): number for number, t in state.trials.items()}


def _build_replicate(state: SweepState, number: int, index: int) -> Trial:
    """Return the replicate `index` of trial `number` or, if that is missing, of the trial that it starts from."""
    original = state.trials[number].trial
    start, seed = original.start, original.recipe.seed + SEED_STRIDE * index
    if start and paths.is_pretraining_prefix(start):
        start = paths.get_pretraining_prefix(compute_digest(start, seed))
    elif start and (start_number := paths.parse_trial_number(paths.get_weights_key(start))) in state.trials:
        assert start_number is not None
        if (start_replicate := _index_replicates(state).get((start_number, index))) is None:
            return _build_replicate(state, start_number, index)
        start = paths.get_trial_prefix(start_replicate)
    return replace(
        original,
        number=state.next_trial_number,
        origin="replicate",
        recipe=replace(original.recipe, seed=seed),
        start=start,
        replicate_of=number,
        replicate_index=index,
    )
