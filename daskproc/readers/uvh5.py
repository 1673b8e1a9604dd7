"""UVH5 visibilities, whose rows each hold one baseline at one time, in any order."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from functools import partial
from threading import Condition
from typing import TYPE_CHECKING, Any

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from daskproc.data import Coords, Data, coordinate
from daskproc.errors import ReadError
from daskproc.ops import masks
from daskproc.ops.masks import Masked
from daskproc.patterns import Pattern
from daskproc.places import is_url
from daskproc.readers import metadata
from daskproc.readers.checked import CheckedStore, Checks
from daskproc.readers.contents import Entry, Opening
from daskproc.readers.files import Stamp
from daskproc.readers.hdf5.store import Hdf5Store
from daskproc.readers.hdf5.tree import Node, open_tree, texts
from daskproc.readers.hdf5.written import is_whole, read_all
from daskproc.sources import Source, Stored, elementwise, select_along
from daskproc.sources.picks import simplest

if TYPE_CHECKING:
    from xarray import Variable

_FIRST_SEALED_VERSION = 3
ARRAY_NAMES = ("visdata", "flags", "nsamples")
_ARRAYS = tuple(f"Data/{name}" for name in ARRAY_NAMES)
_ROW_LABELS = ("time_array", "ant_1_array", "ant_2_array")
_POLARIZATIONS = dict(
    zip(
        range(-8, 5),
        ["yx", "xy", "yy", "xx", "lr", "rl", "ll", "rr", "", "pI", "pQ", "pU", "pV"],
        strict=True,
    )
)
_GAP_BYTES = 64 << 10  # reading over a gap this small is quicker than starting again
_RUN_BYTES = 8 << 20


@dataclass(frozen=True)
class Rows:
    """The time and antennas of each row, and the row at each (time, baseline) if all are there."""

    labels: list[NDArray[Any]]
    grid: NDArray[np.intp] | None

    @classmethod
    def of(cls, root: Node, count: int) -> Rows:
        labels = [_header(root, name, count) for name in _ROW_LABELS]
        times, time = np.unique(labels[0], return_inverse=True)
        first, second = (np.unique(ants, return_inverse=True)[1] for ants in labels[1:])
        baselines, baseline = np.unique(first * count + second, return_inverse=True)
        if not count or len(times) * len(baselines) != count:
            return cls(labels, None)
        grid = np.full((len(times), len(baselines)), -1)
        grid[time, baseline] = np.arange(count)
        return cls(labels, grid if grid.min() >= 0 else None)


@cached(LRUCache(16), key=lambda file, count, root=None: (file, count), condition=Condition())
def _rows_in(file: Stamp, count: int, root: Node | None = None) -> Rows:
    """`root` is that of the file, if it is open already."""
    if root:
        return Rows.of(root, count)
    with file.unchanged(), open_tree(file.path) as root:
        return Rows.of(root, count)


@dataclass(frozen=True)
class Uvh5Store:
    """An array of `/Data`, with time and baseline apart, and integer pairs as complex numbers."""

    stored: Hdf5Store | CheckedStore
    file: Stamp  # with the header, which each process reads once
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    storage_chunk: tuple[int, ...]

    @property
    def files(self) -> tuple[str, ...]:
        return self.stored.files

    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        grid = _rows_in(self.file, self.stored.shape[0]).grid
        rest = box[1 if grid is None else 2 :]
        if grid is None:
            return self._read_rows(box[0], rest)
        wanted = grid[box[:2]]
        sides = zip(self.shape[2:], rest, strict=True)
        out = np.empty((wanted.size, *(len(range(size)[part]) for size, part in sides)), self.dtype)
        places = np.argsort(wanted, axis=None)
        for run in np.split(places, self._breaks(wanted.flat[places], out[0].nbytes)):
            rows = wanted.flat[run]
            values = self._read_rows(slice(rows[0], rows[-1] + 1), rest)
            out[run] = values if len(values) == len(rows) else values[rows - rows[0]]
        return out.reshape(*wanted.shape, *out.shape[1:])

    def _breaks(self, rows: NDArray[np.intp], row_bytes: int) -> NDArray[np.intp]:
        """Where to cut ascending rows into runs, so that no chunk is decoded twice."""
        side = self.stored.storage_chunk[0]
        is_far = np.diff(rows) > max(side, _GAP_BYTES // row_bytes)
        run = side * math.ceil(_RUN_BYTES / (side * row_bytes))
        return np.flatnonzero(is_far | (np.diff(rows // run) > 0)) + 1

    def _read_rows(self, rows: slice, rest: tuple[slice, ...]) -> NDArray[Any]:
        window = [slice(0, 1)] * (len(self.stored.shape) - 1 - len(rest))
        values = self.stored.read((rows, *window, *rest))
        values = values[:, 0] if window else values
        if not values.dtype.names:
            return values
        converted = np.empty(values.shape, self.dtype)
        converted.real, converted.imag = values["r"], values["i"]
        return converted


def entries(root: Node) -> list[Entry]:
    found = [open_data(root, Opening(name, decode=False)) for name in _ARRAYS if root.dataset(name)]
    return [Entry(str(data.name), data.shape, data.dtype) for data in found if data is not None]


def open_data(root: Node, opening: Opening) -> Data | None:
    """The visibilities, flags or sample counts; None for another dataset or kind of file."""
    name = _ARRAYS[0] if opening.dataset is None else opening.dataset.strip("/")
    node = root.dataset(name) if name in _ARRAYS and root.find("Header/time_array") else None
    if node is None:
        return None
    path = root.files[0]
    if len(node.shape) not in (3, 4) or not (node.is_array or _is_pair(node.dtype)):
        raise ReadError(f"{node.path} in {path} is {node.shape} {node.dtype}, which is not UVH5")
    rows = _rows_in(Stamp.of(path), node.shape[0], root)
    saved = description_in(root)
    values, mask = _source(node, rows, saved), None
    if name == _ARRAYS[0] and opening.decode and (flags := root.find(_ARRAYS[1])):
        if not isinstance(flags, Node) or flags.shape != node.shape:
            raise ReadError(f"the flags of {path} do not fit its visibilities; try decode=False")
        mask = elementwise(partial(np.asarray, dtype=bool), [_source(flags, rows, saved)], bool)
    given, (times, first, second) = Masked(values, mask), rows.labels
    patterns = {"spectrum": Pattern("frequency")}
    outer: tuple[str, ...] = ("baseline_time",)
    if rows.grid is not None:
        outer = "time", "baseline"
        times, first, second = times[rows.grid[:, 0]], first[rows.grid[0]], second[rows.grid[0]]
        patterns["waterfall"] = Pattern(("time", "frequency"))
    coords = {
        "time": coordinate(outer[0], times, "Julian date"),
        "ant_1": coordinate(outer[-1], first),
        "ant_2": coordinate(outer[-1], second),
    }
    # The old layout has an axis of spectral windows, nearly always with just one.
    has_windows = values.ndim == len(outer) + 3
    channels, axis = Channels.of(root, node.shape, has_windows), values.ndim - 2
    if channels.table is not None:
        parts = [given.each(select_along, axis, simplest(column)) for column in channels.table.T]
        given = masks.concatenated(parts, axis + 1)
    dims = (*outer, *("window",) * has_windows, "frequency", "polarization")
    units = root.dataset("Header/vis_units") if name == _ARRAYS[0] else None
    attrs = {"units": texts(units.h5[()])[0]} if units else {}
    history = metadata.history_in(saved)
    labels = dims, Coords(coords | channels.coords), patterns, node.path
    return Data(given.values, *labels, given.mask, attrs, history)


@dataclass(frozen=True)
class Channels:
    """The labels of the last two axes."""

    coords: dict[str, Variable]
    # If windows hold the polarizations: the stored channel for each frequency and polarization.
    table: NDArray[np.intp] | None = None

    @classmethod
    def of(cls, root: Node, shape: tuple[int, ...], has_windows: bool) -> Channels:
        count, codes = shape[-2], _header(root, "polarization_array", shape[-1])
        along = {} if has_windows else {"frequency": _header(root, "freq_array", count)}
        if root.dataset("Header/flex_spw_id_array") and not has_windows:
            along["window"] = _header(root, "flex_spw_id_array", count)
        dim, table = "polarization", None
        if "window" in along and (flex := root.dataset("Header/flex_spw_polarization_array")):
            windows = _header(root, "spw_array", math.prod(flex.shape)).tolist()
            by_window = dict(zip(windows, read_all(flex).ravel().tolist(), strict=True))
            dim, codes = (
                "frequency",
                np.array([by_window[window] for window in along["window"].tolist()]),
            )
            groups = [np.flatnonzero(codes == code) for code in dict.fromkeys(codes.tolist())]
            frequencies = along["frequency"]
            if all(np.array_equal(frequencies[group], frequencies[groups[0]]) for group in groups):
                dim, table = "polarization", np.stack(groups, 1)
                codes, along = (
                    codes[table[0]],
                    {k: values_along[groups[0]] for k, values_along in along.items()},
                )
        coords = {
            k: coordinate("frequency", v, "Hz" if k == "frequency" else None)
            for k, v in along.items()
        }
        names = np.array([_POLARIZATIONS.get(code) or str(code) for code in codes.tolist()])
        # Where each polarization has channels of its own, those labels run along the frequencies.
        name = "polarization" if dim == "polarization" else "channel_polarization"
        return cls(
            coords | {name: coordinate(dim, codes), f"{name}_name": coordinate(dim, names)}, table
        )


def description_in(root: Node) -> dict[str, Any]:
    """What `save` has stored: the history, the file's members, and the checksums of its arrays."""
    stored = json.loads(root.text(metadata.KEY) or "{}")
    is_sealed = "seal" in stored or stored.get("version", 0) >= _FIRST_SEALED_VERSION
    return metadata.unsealed(stored, root.files[0]) if is_sealed else stored


def store_of(node: Node, saved: dict[str, Any]) -> Hdf5Store | CheckedStore:
    """An array of `/Data` as it is stored. If the file is one that was `saved`, it is checked."""
    store, path = Hdf5Store.describe(node), node.files[0]
    if not (checks := metadata.checks_in(saved.get("arrays", {}).get(node.basename), path)):
        return store
    return CheckedStore.of(store, checks, path, _find_checks, path, node.basename)


def _find_checks(path: str, name: str) -> Checks | None:
    with open_tree(path) as root:
        return metadata.checks_in(description_in(root).get("arrays", {}).get(name), path)


def _source(node: Node, rows: Rows, saved: dict[str, Any]) -> Source:
    stored = store_of(node, saved)
    if not is_whole(node):
        raise ReadError(f"some of {node.path} in {node.files[0]} was never written")
    if rows.grid is None:
        shape, storage_chunk = node.shape[:1], stored.storage_chunk[:1]
    else:
        shape = rows.grid.shape
        storage_chunk = tuple(
            len(np.unique(at)) for at in np.nonzero(rows.grid < stored.storage_chunk[0])
        )
    dtype = np.result_type(node.dtype["r"], np.complex64) if node.dtype.names else node.dtype
    rest = slice(-2 if node.shape[1] == 1 else 1, None)
    form = shape + node.shape[rest], dtype, storage_chunk + stored.storage_chunk[rest]
    return Stored(Uvh5Store(stored, Stamp.of(node.files[0]), *form), is_url(node.files[0]))


def _is_pair(dtype: np.dtype[Any]) -> bool:
    return sorted(dtype.names or ()) == ["i", "r"]


def _header(root: Node, name: str, count: int) -> NDArray[Any]:
    node = root.dataset(f"Header/{name}")
    if node is None or not node.is_array or math.prod(node.shape) != count:
        found = f"has shape {node.shape}" if node else "is missing"
        raise ReadError(f"/Header/{name} in {root.files[0]} {found}, but needs {count} numbers")
    return read_all(node).ravel()
