import pytest
from fake_sweep import make_sweep_state

from funnel.sweep.reporting.disclosure import Disclosure


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("bad:\n/home/al/secret/x.png", "bad:\nx.png"),
        ("see file:///home/al/x.npz and ../al/y.png", "see x.npz and y.png"),
        (
            "cannot rename '/a b/c.png' because it is locked -> '/d/e.png'",
            "cannot rename 'c.png' because it is locked -> 'e.png'",
        ),
        ("cannot read /data/Al's Big Set/p/x.png", "cannot read x.png"),
        ("cannot list /data/Al's Big Set", "cannot list Al's Big Set"),
        ({"args": ["/any where/w.pt", 1]}, {"args": ["w.pt", 1]}),
        ("a ratio of 1/3 for facebook/dinov2-small", "a ratio of 1/3 for facebook/dinov2-small"),
    ],
)
def test_paths_are_reduced_to_their_file_names(tmp_path, value, expected):
    state = make_sweep_state(tmp_path, data={"source": "/data/Al's Big Set"})
    assert Disclosure.for_other_store(state).redact_value(value) == expected
    assert Disclosure().redact_value(value) == value
