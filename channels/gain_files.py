"""Reads an array of measured gains from a NumPy or MATLAB file. Invalid input raises `ValueError`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from funnel.core.errors import format_suggestion

MAX_FILE_BYTES = 16 * 2**30
MAX_LISTED_SHAPES = 5

type Variable = NDArray[Any] | list[NDArray[Any]]  # the list is a cell array, or a field of a struct array


def read_gain_array(path: Path, variable: str | tuple[str, str] | None) -> NDArray[Any]:
    """Return the array `variable`, or the only one that can be gains. A pair names a real and an imaginary part."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it exceeds the limit of {MAX_FILE_BYTES // 2**30} GiB; save a subset of it")
    variables: dict[str, Variable]
    match path.suffix.lower():
        case ".npy":
            return np.asarray(np.load(path, mmap_mode="r"))
        case ".npz":
            with np.load(path) as archive:
                variables = dict(archive)
        case ".mat":
            variables = _read_matlab_variables(path)
        case _:
            raise ValueError("gains must be in a .npy, .npz or .mat file")
    if isinstance(variable, tuple):
        real, imaginary = (_select_array(variables, name) for name in variable)
        if real.shape != imaginary.shape:
            raise ValueError(f"the real part has the shape {real.shape}, and the imaginary part {imaginary.shape}")
        return np.asarray(real + 1j * imaginary)
    if variable is None:
        complex_names = [
            name for name, v in variables.items() if any(map(np.iscomplexobj, v if isinstance(v, list) else [v]))
        ]
        if len(candidates := complex_names or list(variables)) != 1:
            raise ValueError(
                f"it contains the arrays {candidates}. Set the channel's variable to one of them, "
                "or to a list of the real and the imaginary part"
            )
        variable = candidates[0]
    return _select_array(variables, variable)


def _select_array(variables: dict[str, Variable], name: str) -> NDArray[Any]:
    if name not in variables:
        raise ValueError(f"it has no array {name!r}. {format_suggestion(name, variables)}")
    if not isinstance(cells := variables[name], list):
        return np.asarray(cells)
    if len(shapes := sorted({cell.shape for cell in cells})) != 1:
        raise ValueError(
            f"{name} is a cell array or a struct array whose items have the shapes {shapes[:MAX_LISTED_SHAPES]}. "
            "Save those of one shape"
        )
    return np.stack(cells, -1)


def _read_matlab_variables(path: Path) -> dict[str, Variable]:
    """Return each array by its dotted name, such as `channel.coeff` for a struct's field."""
    import h5py
    import scipy.io

    leaves: dict[str, list[NDArray[Any]]] = {}
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            items = [leaf for name in file if not name.startswith("#") for leaf in _flatten_hdf5(name, file[name])]
    else:
        try:
            contents = scipy.io.loadmat(path)
        except Exception as error:
            raise ValueError(f"it is corrupt, or not a MAT-file ({error}). Save it again with -v7.3") from error
        items = [leaf for name in contents if not name.startswith("__") for leaf in _flatten_v5(name, contents[name])]
    for name, array in items:
        if array.size:
            leaves.setdefault(name, []).append(array)
    return {name: arrays[0] if len(arrays) == 1 else arrays for name, arrays in leaves.items()}


def _flatten_v5(name: str, array: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    array = np.asarray([] if array is None else array)  # SciPy gives None for an empty struct
    fields: Sequence[str] = array.dtype.names or ()
    for field in fields:
        yield from _flatten_v5(f"{name}.{field}", array[field])
    if not fields and array.dtype.hasobject:
        yield from (leaf for cell in array.ravel("F") for leaf in _flatten_v5(name, cell))
    elif not fields:
        yield name, array


def _flatten_hdf5(name: str, node: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    if hasattr(node, "keys"):
        yield from (leaf for field in node for leaf in _flatten_hdf5(f"{name}.{field}", node[field]))
    elif node.dtype.hasobject:
        yield from (leaf for reference in node[()].ravel() for leaf in _flatten_hdf5(name, node.file[reference]))
    else:
        array = np.asarray(node[()]).T  # version 7.3 reverses the axes, and users count them as MATLAB shows them
        yield name, array["real"] + 1j * array["imag"] if array.dtype.names == ("real", "imag") else array
