"""A spec must be unchanged after it is stored as JSON and loaded again, because a resumed sweep depends on that."""

import json
import string

from hypothesis import given
from hypothesis import strategies as st

from funnel.core.errors import InputError
from funnel.sweep.spec.loader import load_spec
from funnel.sweep.spec.model import Spec
from funnel.sweep.state.serialization import decode_json, encode_json

DECIBELS = st.floats(-30, 40)
NAMES = st.text(string.ascii_letters + string.digits + " <=é", min_size=1, max_size=6).filter(str.strip)
CHANNELS = (
    st.sampled_from(["awgn", "Rayleigh", "rician"])
    | st.fixed_dictionaries({"kind": st.just("nakagami"), "m": st.floats(1, 10)})
    | st.just({"kind": "measured", "gains": "gains.npy", "antenna_axis": 1})
)
THREATS = st.fixed_dictionaries(
    {"eve_snr_db": DECIBELS | st.lists(DECIBELS, min_size=1, max_size=3)},
    optional={"colluding": st.booleans(), "knows_channel": st.booleans(), "channel": CHANNELS},
)
RANGES = st.fixed_dictionaries({"low": st.floats(1e-6, 1), "high": st.integers(2, 9), "log": st.booleans()})
ATTACKERS = st.sampled_from(
    ["dense", "resnet18", {"kind": "convnet", "steps": 5}, {"kind": "a.py:A", "args": {"n": 1}}]
)
PARAMS = st.fixed_dictionaries({"w": st.floats(0, 10)}, optional={"model.width": st.sampled_from([8, 64])})
VALID_VALUES = {  # each differs from the field's default
    "data.source": st.sampled_from(["cifar10", "images.npz", "~/faces"]),
    "data.secret": NAMES
    | st.lists(NAMES, min_size=2, max_size=3, unique_by=lambda name: name.lower().replace(" ", "")),
    "link.antennas": st.integers(5, 8),
    "link.bandwidth_ratio": st.sampled_from(["1/6", "1 / 12", 0.25]),
    "link.channel": CHANNELS.filter(lambda channel: channel != "Rayleigh"),
    "link.scheme": st.sampled_from(["plain", "artificial_noise"]),
    "threats.expected": THREATS.filter(lambda threat: threat["eve_snr_db"] != 15),
    "threats.other": THREATS,
    "model.encoder": st.sampled_from(["nets.py:Encoder", {"kind": "nets:Encoder", "args": {"sizes": [1, 2.5]}}]),
    "training.w": st.floats(0.2, 1e3) | st.just("1e-3"),
    "training.loss": st.just("negative_ce"),
    "audit.attackers": st.lists(ATTACKERS, min_size=1, max_size=2, unique_by=str),
    "search.w": RANGES | st.lists(st.floats(0, 10), min_size=1, max_size=3) | st.none(),
    "search.model.width": st.lists(st.sampled_from([8, 16, 64]), min_size=1, unique=True),
    "include": st.lists(PARAMS, min_size=1, max_size=2),
    "min_ssim": st.floats(0.01, 1),
    "resources.gpus_per_trial": st.floats(0, 1),
}
VALID_OVERRIDES = st.one_of(st.tuples(st.just(key), values) for key, values in VALID_VALUES.items())

FIELD_NAMES = st.sampled_from(
    [
        *("data", "link", "threats", "training", "search", "include", "audit", "attackers", "model", "encoder", "args"),
        *("kind", "channel", "w", "low", "high", "eves", "a", "secret", "size", "source", "steps"),
    ]
)
ARBITRARY_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | FIELD_NAMES,
    lambda children: st.lists(children, max_size=2) | st.dictionaries(FIELD_NAMES, children, max_size=2),
    max_leaves=6,
)
ARBITRARY_KEYS = st.lists(FIELD_NAMES, min_size=1, max_size=3).map(".".join) | st.sampled_from(list(VALID_VALUES))


def load_with_overrides(overrides):
    return load_spec({}, [f"{key}={json.dumps(value)}" for key, value in overrides])


def assert_round_trips(spec):
    content = encode_json(spec)
    assert load_spec(json.loads(content)) == spec
    assert decode_json(Spec, content, "spec.json") == spec


@given(st.lists(VALID_OVERRIDES, min_size=1, max_size=6, unique_by=lambda override: override[0]))
def test_changed_spec_round_trips(overrides):
    spec = load_with_overrides(overrides)
    assert spec != Spec()
    assert_round_trips(spec)


@given(st.lists(st.tuples(ARBITRARY_KEYS, ARBITRARY_VALUES), min_size=8, max_size=8))
def test_arbitrary_override_raises_input_error_or_round_trips(overrides):
    for override in overrides:
        try:
            spec = load_with_overrides([override])
        except InputError:
            continue
        assert_round_trips(spec)
