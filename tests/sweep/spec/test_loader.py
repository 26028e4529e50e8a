import pytest

from funnel.core.errors import InputError
from funnel.sweep.spec.loader import load_spec
from funnel.sweep.spec.model import Range


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text, *overrides, encoding="utf-8"):
        (path := tmp_path / "spec.yaml").write_bytes(text.encode(encoding))
        return load_spec(path, overrides)

    return write_and_load


def test_shorthand_is_expanded(load_text):
    spec = load_text(
        "link: {channel: Nakagami, bandwidth_ratio: 1/6}\n"
        "training: {w: 1e-3, steps: 1e3, colluding: no}\nthreats: {no: }\nresources: {gpus_per_trial: auto}"
    )
    assert (spec.link.channel.kind, spec.link.bandwidth_ratio) == ("nakagami", 1 / 6)
    assert (spec.training.w, spec.training.steps, spec.training.colluding) == (0.001, 1000, False)
    assert spec.objective_threat == "no"
    assert load_text("trials: 24") == load_spec({})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings_and_line_endings_give_the_same_spec(load_text, encoding):
    text = "# Café\nthreats:\n  près: {eve_snr_db: 3}\n"
    assert load_text(text.replace("\n", "\r\n"), encoding=encoding) == load_text(text)


def test_signal_share_is_not_searched_with_the_plain_scheme():
    assert load_spec("quick").search.keys() - load_spec("quick", ["link.scheme=plain"]).search.keys() == {
        "link.scheme.signal_share"
    }


def test_overrides_apply_after_the_defaults(load_text):
    spec = load_text(
        "link: {channel: nakagami}",
        *("link.channel.m=2", "threats.expected.eves=2", "search.w.high=1", "search.model.width=[16, 32]"),
        *("search.alpha=null", "search.training.eves=[4]"),
    )
    assert (spec.link.channel.m, spec.threats["expected"].eves) == (2, 2)
    assert spec.search == {
        "w": Range(low=1e-3, high=1, log=True),
        "eve_snr_db": Range(low=5, high=25),
        "eves": [4],
        "link.scheme.signal_share": Range(low=3e-4, high=1, log=True),
        "model.width": [16, 32],
    }
    assert spec.build_trial_config({"w": 3, "model.width": 16}).model.width == 16


def test_paths_are_relative_to_the_spec_file_or_in_overrides_to_the_working_directory(load_text, tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    spec = load_text("data: {source: a.npz}", "model.encoder=nets.py:Encoder")
    assert (spec.data.source, spec.model.encoder.kind) == (f"{tmp_path}/a.npz", f"{tmp_path}/cwd/nets.py:Encoder")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training: {stpes: 3}", "training.stpes.*Did you mean 'steps'"),
        ("link: {channel: raleigh}", "link.channel.kind.*Did you mean 'rayleigh'"),
        ("link: {channel: {m: 2}}", "link.channel.m: belongs to `kind: nakagami`"),
        ("link: {channel: measured}", "link.channel.gains"),
        ("link: {bandwidth_ratio: 1/0}", "link.bandwidth_ratio: must be a number"),
        ("training: {steps: many}", "training.steps: must be a valid integer, not 'many'"),
        ("training: {w: -1}", "training.w: must be greater than or equal to 0, not -1"),
        ("training: {w: .nan}", "training.w: must be a finite"),
        ("training: {eves: true}", "training.eves: cannot be true"),
        ("training: 3", "training: must be a mapping"),
        ("trials: 3\nseed: 1\ntrials: 4", "line 3.*duplicate key"),
        ("data:\n\tsource: x", "line 2"),
        ("- 1", "is a mapping"),
        ("threats: {a: {}, b: {}}", "objective"),
        ("threats: {a: {eve_snr_db: [1, 2], eves: 3}}", "threats.a.eve_snr_db"),
        ("audit: {attackers: [resnet]}", "audit.attackers.0.kind.*resnet18"),
        ("search: {aplha: [1]}", "search.aplha.*Did you mean 'alpha'"),
        ("search: {link.bob_snr_db: [1, 2]}", "search.link.bob_snr_db.*not be comparable"),
        ("search: {w: {low: 0, high: 1, log: true}}", "search.w.low: must be above 0"),
        ("search: {w: {low: 1}}", "search.w.high: is missing"),
        ("search: {w: {low: 1, hihg: 2}}", "search.w.hihg.*'high'"),
        ("search: {eves: [0, 1]}", "search.eves.*must be greater than or equal to 1"),
        ("search: {w: [1], training.w: [2]}", "search.w: is given twice"),
        ("min_ssim: 80", "min_ssim: must be less than or equal to 1, not 80"),
        ("include: [{w: -1}]", "include.0"),
        ("seed: !!python/object/apply:os.getpid []", "line 1"),
        ("a: " + "[" * 100 + "]" * 100, "nested over"),
        ("a: &a [*a]", "expands to over"),
    ],
)
def test_error_names_the_invalid_field_or_line(load_text, text, message):
    with pytest.raises(InputError, match=message):
        load_text(text)


@pytest.mark.parametrize("text", ["", "# trials: 3", "{}"])
def test_spec_file_without_fields_is_rejected(load_text, text):
    with pytest.raises(InputError, match="has no fields"):
        load_text(text)


def test_null_override_removes_a_threat():
    assert list(load_spec("cifar10", ["threats.colluding=null"]).threats) == ["expected"]
    with pytest.raises(InputError, match="threats"):
        load_spec({}, ["threats.expected=null"])


def test_argument_that_names_a_file_starts_from_the_spec(tmp_path):
    for name in ("weights.pt", "mean"):
        (tmp_path / name).touch()
    (tmp_path / "spec.yaml").write_text(
        "model: {encoder: {kind: 'a.py:A', args: {files: [weights.pt, other.pt], reduction: mean, separator: /}}}\n"
        "search: {model.encoder.args.mask: [./mean]}"
    )
    spec = load_spec(tmp_path / "spec.yaml")
    expected = {"files": [str(tmp_path / "weights.pt"), "other.pt"], "reduction": "mean", "separator": "/"}
    assert spec.model.encoder.args == expected
    assert spec.argument_paths == {str(tmp_path / "weights.pt"), str(tmp_path / "mean")}
