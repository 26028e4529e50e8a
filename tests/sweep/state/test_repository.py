import json
from dataclasses import replace

import pytest
from fake_sweep import add_trial, make_sweep_state, make_two_threat_sweep, update_spec

from funnel.models.digests import hash_content, hash_link_sources
from funnel.sweep import api
from funnel.sweep.spec.loader import load_spec
from funnel.sweep.state import paths
from funnel.sweep.state.repository import SweepState


def test_reopened_sweep_equals_the_state_that_wrote_it(tmp_path):
    state = make_two_threat_sweep(tmp_path)
    reopened = SweepState.open(tmp_path)
    assert (reopened.metadata, reopened.trials, reopened.keys) == (state.metadata, state.trials, state.keys)


def test_later_format_is_rejected(tmp_path):
    make_two_threat_sweep(tmp_path)
    (tmp_path / "sweep.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(api.InputError, match="later release"):
        api.front(tmp_path)


@pytest.mark.parametrize("key", ["sweep.json", "trials/0001/result.json"])
def test_error_names_the_corrupt_file(tmp_path, key):
    storage = make_two_threat_sweep(tmp_path).storage
    storage.write(key, storage.read(key)[:20])
    with pytest.raises(api.InputError, match=f"{key} is corrupt"):
        SweepState.open(tmp_path)


def test_trial_follows_a_moved_argument_file_and_is_invalid_after_an_edit_to_it(tmp_path):
    def load_encoder_spec(directory):
        return load_spec({"model": {"encoder": {"kind": "a.py:A", "args": {"taps": str(directory / "taps.npy")}}}})

    (first := tmp_path / "first").mkdir()
    (first / "taps.npy").write_bytes(b"1")
    state = make_sweep_state(tmp_path / "sweep")
    update_spec(state, model=load_encoder_spec(first).model)
    add_trial(state, 0.9, 1.0)
    digests = hash_link_sources(*state.trials[0].trial.recipe.link_sources)
    result = replace(state.trials[0].result, weights_digest=hash_content(b""), source_digests=digests)
    state.write_record(paths.get_result_key(0), result)

    second = first.rename(tmp_path / "second")
    update_spec(state, model=load_encoder_spec(second).model)
    (moved,) = SweepState(state.storage, state.metadata).refresh().verify_digests().trials.values()
    assert (moved.trial.recipe.model, moved.failure) == (state.spec.model, None)
    (second / "taps.npy").write_bytes(b"2")
    (edited,) = SweepState(state.storage, state.metadata).refresh().verify_digests().trials.values()
    assert "taps.npy has changed" in edited.failure
