import h5py
import numpy as np
import pytest
import scipy.io
import torch

from funnel.channels.fading import Fading
from funnel.channels.measured import cache_measured_gains, load_cached_gains
from funnel.channels.settings import ChannelSettings
from funnel.core.errors import InputError
from funnel.models.device import CPU

GAINS = np.random.default_rng(0).normal(size=(3, 4, 50, 2)).view(complex)[..., 0] * 1e-5  # [rx, tx, snapshot]


def load_channel(path, antenna_axis=1, antenna_count=4, **fields):
    channel = ChannelSettings(kind="measured", gains=str(path), antenna_axis=antenna_axis, **fields)
    return cache_measured_gains(channel, antenna_count)


def test_every_file_format_gives_the_same_gains(tmp_path):
    np.save(tmp_path / "a.npy", GAINS)
    np.savez(tmp_path / "b.npz", frequencies=np.arange(3.0), H=GAINS)
    scipy.io.savemat(tmp_path / "c.mat", {"H": GAINS})
    with h5py.File(tmp_path / "d.MAT", "w", userblock_size=512) as file:
        file["H"] = np.rec.fromarrays([GAINS.T.real, GAINS.T.imag], names="real,imag")
    fingerprints = {load_channel(path).fingerprint for path in tmp_path.iterdir()}
    assert fingerprints == {load_channel(tmp_path / "a.npy", antenna_axis=-2).fingerprint}


def test_training_and_held_out_gains_are_normalized_and_disjoint(tmp_path):
    with_blocked_receiver = GAINS.copy()
    with_blocked_receiver[0] = 0
    np.save(tmp_path / "a.npy", with_blocked_receiver)
    channel = load_channel(tmp_path / "a.npy")
    assert [len(load_cached_gains(channel, held_out)) for held_out in (False, True)] == [70, 30]
    phases = []
    for held_out in (False, True):
        gains = Fading(channel, 4, CPU, held_out).sample_gains(20_000, 1, torch.Generator().manual_seed(0))
        assert gains.square().sum(3).mean().item() == pytest.approx(1, abs=0.02)
        phases.append(set(torch.view_as_complex(gains)[:, 0, 0].angle().round(decimals=5).tolist()))
    assert not phases[0] & phases[1]


@pytest.mark.parametrize(
    ("array", "fields", "message"),
    [
        (np.where(np.arange(50) == 7, np.nan, GAINS), {}, r"gain at \(0, 0, 7\)"),
        (GAINS, {"antenna_axis": 0}, "has 3 antennas, but link.antennas is 4"),
        (GAINS, {"antenna_axis": 3}, r"shape is \(3, 4, 50\)"),
        (GAINS.real, {}, "must be complex"),
        (0 * GAINS, {}, "0 non-zero"),
        (np.array([{}]), {}, "a.npy"),
    ],
)
def test_invalid_gains_are_rejected(tmp_path, array, fields, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=message):
        load_channel(tmp_path / "a.npy", **fields)


def test_file_with_several_arrays_requires_a_variable(tmp_path):
    np.savez(path := tmp_path / "a.npz", up=GAINS, down=GAINS.conj())
    with pytest.raises(InputError, match="variable"):
        load_channel(path)
    assert load_channel(path, variable="up").fingerprint != load_channel(path, variable="down").fingerprint


def test_matlab_structs_cells_and_planes_give_the_same_gains(tmp_path):
    np.save(tmp_path / "a.npy", GAINS)
    cells = np.empty((50, 1), object)
    cells[:, 0] = [GAINS[..., index] for index in range(50)]
    variables = {"channel": {"coeff": GAINS, "delay": 0.0}, "csi": cells, "re": GAINS.real, "im": GAINS.imag}
    scipy.io.savemat(tmp_path / "v5.mat", variables | {"planes": np.stack([GAINS.real, GAINS.imag], 3)})
    with h5py.File(tmp_path / "v73.mat", "w", userblock_size=512) as file:
        for index, array in enumerate(cells[:, 0]):
            file[f"#refs#/{index}"] = np.rec.fromarrays([array.T.real, array.T.imag], names="real,imag")
        file["channel/csi"] = np.array([[file[f"#refs#/{index}"].ref for index in range(50)]], h5py.ref_dtype)
    channels = [load_channel(tmp_path / "v5.mat", variable=name) for name in ("channel.coeff", "csi", ("re", "im"))]
    channels += [
        load_channel(tmp_path / "v5.mat", variable="planes", complex_axis=3),
        load_channel(tmp_path / "v73.mat"),
    ]
    assert {channel.fingerprint for channel in channels} == {load_channel(tmp_path / "a.npy").fingerprint}
    assert len(load_cached_gains(load_channel(tmp_path / "a.npy", None, antenna_count=1), held_out=False)) == 420

    cells[0, 0] = GAINS[:1, :, 0]
    scipy.io.savemat(tmp_path / "ragged.mat", {"csi": cells})
    with pytest.raises(InputError, match=r"cell array.*\(1, 4\), \(3, 4\)"):
        load_channel(tmp_path / "ragged.mat")
    (tmp_path / "ragged.mat").write_bytes((tmp_path / "v5.mat").read_bytes()[:300])
    with pytest.raises(InputError, match=r"corrupt.*Save it again"):
        load_channel(tmp_path / "ragged.mat")


@pytest.mark.parametrize(
    ("amplitudes", "message", "fields"),
    [
        (
            np.where(np.isin(range(32), (0, 9)), 300, 1),
            r"indices \[0, 9\] of axis 2",
            {"drop_axis": 2, "drop_indices": (0, 9)},
        ),
        (
            np.where(np.arange(32) < 4, 1e-3, 1),
            r"indices \[0, 1, 2, 3\]",
            {"drop_axis": 2, "drop_indices": (0, 1, 2, 3)},
        ),
        (np.logspace(0, -3, 100)[:, None, None], "axis 0.*normalize", {"path_loss": "normalize"}),
        (np.logspace(0, -3, 32), "path_axis to 2", {"path_axis": 2}),
        (np.array([[1], [1], [1], [0]]), r"antennas \[3\]", {"drop_axis": 1, "drop_indices": (3,), "antenna_count": 3}),
    ],
    ids=["spikes", "null subcarriers", "path loss", "paths", "padded antenna"],
)
def test_implausible_gains_are_rejected_until_the_spec_decides(tmp_path, amplitudes, message, fields):
    np.save(path := tmp_path / "a.npy", amplitudes * np.random.default_rng(0).normal(size=(100, 4, 64)).view(complex))
    with pytest.raises(InputError, match=message):
        load_channel(path)
    assert load_channel(path, path_loss="keep").fingerprint
    power = np.abs(load_cached_gains(load_channel(path, **fields), held_out=True)) ** 2
    assert np.median(power) == pytest.approx(np.log(2), abs=0.15)  # the median of Rayleigh fading
