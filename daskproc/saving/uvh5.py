"""A copy of a UVH5 file with new flags or visibilities, in that file's own order of rows."""

from __future__ import annotations

import io
import json
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import h5py
import hdf5plugin
import numpy as np
from numpy.typing import NDArray

from daskproc import readers
from daskproc.data import Data
from daskproc.data.aligning import align, operand
from daskproc.errors import ArgumentError, ArgumentTypeError, ReadError
from daskproc.ops import masks
from daskproc.ops.masks import Masked
from daskproc.patterns import FrameAxes
from daskproc.places import locate
from daskproc.readers import metadata
from daskproc.readers.checked import Checks, Index, cells, checksum
from daskproc.readers.files import Stamp
from daskproc.readers.hdf5.tree import Node, open_tree
from daskproc.readers.uvh5 import ARRAY_NAMES, Channels, Rows, description_in, store_of
from daskproc.saving.converted import Converted
from daskproc.saving.registry import writer
from daskproc.sources import Source, elementwise
from daskproc.storage import system

# The commit holds three copies of a batch, which no plan counts.
_BATCH_BYTES = 2 << 20
_LEAST_CELL_BYTES = 16 << 10
# Bitshuffle, Blosc, LZ4, Zstandard and bzip2 by their numbers as filters, each with how many
# settings of its own it puts before those that it is given.
_LOSSLESS_PLUGINS = {32008: 3, 32001: 0, 32004: 0, 32015: 0, 307: 0}


@writer(".uvh5")
class Uvh5(Converted):
    options = ("like",)
    like: Stamp

    @classmethod
    def of(cls, data: Data, axes: FrameAxes, **options: Any) -> tuple[Self, Source, None]:
        """What is masked is flagged."""
        if "like" not in options:
            raise ArgumentError("a UVH5 file is a copy of another; name that one with like=")
        if data.dtype.kind not in "bc":
            raise ArgumentTypeError(
                f"UVH5 takes flags (bool) or visibilities (complex), not {data.dtype}"
            )
        original = readers.open(options["like"], "/Data/visdata", decode=False)
        if "ant_1" not in original.coords:
            raise ArgumentError(f"{locate(options['like'])} is not a UVH5 file")
        given = align([original, operand(data, original, "the data")]).operands[1]
        if given.values.shape != original.shape:
            raise ArgumentError(
                f"the data has {data.dims} {data.shape}, but the file has "
                f"{original.dims} {original.shape}"
            )
        values = given.values
        if data.dtype.kind == "b":
            values = given.filled(True)
        elif given.mask is not None:
            values = elementwise(masks.flagged, given.inputs, masks.with_flag(data.dtype))
        order = FrameAxes(tuple(range(original.ndim))[-2:], tuple(range(original.ndim))[:-2])
        output = cls(
            original._with(Masked(values), _history=data._history, attrs=data.attrs), order
        )
        output.like = Stamp.of(locate(options["like"]))
        return output, values, None

    @property
    def least_bytes(self) -> int:
        return super().least_bytes // 2 + self.like.size

    def foreign(self, path: Path) -> str | None:
        try:
            with open_tree(locate(path)) as root:
                if not ((saved := description_in(root)) and root.find("Header")):
                    return "a file"
                return _added_member(root, set(saved["members"]) if "members" in saved else None)
        except ReadError:
            return "a file"

    def _convert(self, values: Path, output: Path, stored: dict[str, Any]) -> None:
        # netCDF4 may have brought filters of its own, which do not work with h5py's HDF5.
        hdf5plugin.register(force=True)
        # Ctrl-C reaches only the main thread, where HDF5 would take it for a failed write.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._copy, values, output, stored).result()

    def _copy(self, values: Path, path: Path, stored: dict[str, Any]) -> None:
        with (
            self.like.unchanged(),
            open_tree(self.like.path) as root,
            _Forgiving(path, "w+") as target,
            # From HDF5 1.10 on, headers, attributes and chunk indices have checksums of their own.
            h5py.File(target, "w", libver=("v110", "latest")) as file,
        ):
            arrays = {name: root.dataset(f"Data/{name}") for name in ARRAY_NAMES}
            saved = description_in(root)
            old = {name: store_of(node, saved) for name, node in arrays.items() if node}
            _copy_all_but_arrays(root.h5, file)
            checks = self._write_arrays(root, file["Data"], old, values)
            members: list[str] = []
            file.visit_links(members.append)
            description: dict[str, Any] = {
                key: stored[key] for key in ("history", "fingerprint") if key in stored
            }
            description |= {"members": members, "arrays": checks}
            file.attrs[metadata.KEY] = np.bytes_(json.dumps(metadata.sealed(description)))

    def _write_arrays(
        self, root: Node, group: h5py.Group, old: dict[str, Any], raw: Path
    ) -> dict[str, Any]:
        """Write the new arrays and copy the others. Give the checksums of each."""
        models, shape = root.h5["Data"], old["visdata"].shape
        dtypes = {"flags": np.dtype(bool)} if self.dtype.kind != "c" else {}
        if self.dtype.kind != "b":
            dtypes["visdata"] = self.dtype["value"] if self.dtype.names else self.dtype
        checks = {}
        for name in sorted(old.keys() | dtypes.keys()):
            if name in dtypes:
                dataset = _dataset_like(
                    models.get(name, models["visdata"]), group, name, dtypes[name]
                )
            else:
                models.copy(models[name], group, name)
                dataset = group[name]
            cell, table = _cell_of(dataset), list[int]()
            row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
            step = cell[0] * max(1, _BATCH_BYTES // (cell[0] * row_bytes))
            spans = [slice(start, start + step) for start in range(0, len(dataset), step)]
            new_rows = self._new_rows(root, raw, shape, spans)
            for span in spans:
                box = (span, *[slice(None)] * (dataset.ndim - 1))
                if name not in dtypes:
                    block = old[name].read(box)
                elif not self.dtype.names:
                    block = dataset[span] = next(new_rows)
                elif name == "visdata":
                    block = dataset[span] = next(new_rows)["value"]
                else:
                    before = old["flags"].read(box).astype(bool) if "flags" in old else False
                    block = dataset[span] = next(new_rows)["is_empty"] | before
                parts = cells((0,) * block.ndim, block.shape, cell)
                table += [checksum(block[part]) for _, part in parts]
            dtype = dataset.dtype.newbyteorder("<").str
            checks[name] = metadata.sealed(
                {}, Checks(dtype, cell, np.array(table, "<u4").tobytes())
            )
        return checks

    def _new_rows(
        self, root: Node, raw: Path, shape: Index, spans: list[slice]
    ) -> Iterator[NDArray[Any]]:
        """The values that the tasks have written, for each span of the file's rows."""
        rows = Rows.of(root, shape[0]).grid
        places = np.arange(shape[0]) if rows is None else np.argsort(rows, axis=None)
        table = Channels.of(root, shape, "window" in self.dims).table
        channels = slice(None) if table is None else np.argsort(table, axis=None)
        with raw.open("rb", buffering=0) as values:
            for span in spans:
                batch = np.empty((len(places[span]), math.prod(shape[1:])), self.dtype)
                for row, place in zip(batch, places[span].tolist(), strict=True):
                    system.read_into(values.fileno(), place * row.nbytes, row.view(np.uint8))
                yield batch[:, channels].reshape(-1, *shape[1:])


def _copy_all_but_arrays(old: h5py.File, file: h5py.File) -> None:
    """Links are followed, so that no write can reach another file."""
    follow = {"expand_soft": True, "expand_external": True}
    file.attrs.update({key: value for key, value in old.attrs.items() if key != metadata.KEY})
    for name in sorted(old.keys() - {"Data", "Header"}):
        old.copy(old[name], file, name, **follow)
    for group_name in ("Header", "Data"):
        group = file.create_group(group_name)
        group.attrs.update(old[group_name].attrs)
        for name, member in old[group_name].items():
            if group_name == "Data" and name in ARRAY_NAMES:
                continue
            is_array = isinstance(member, h5py.Dataset) and member.ndim and member.size
            if group_name == "Header" and is_array and member.dtype.kind in "iuf":
                labels = group.create_dataset(name, data=member[()], fletcher32=True)
                labels.attrs.update(member.attrs)
            else:
                old.copy(member, group, name, **follow)


def _dataset_like(
    model: h5py.Dataset, group: h5py.Group, name: str, dtype: np.dtype[Any]
) -> h5py.Dataset:
    """With the chunks and the compression of `model`, but for a filter that may lose digits."""
    storage: dict[str, Any] = {}
    if model.chunks:
        storage = {"chunks": tuple(map(min, model.chunks, model.shape)), "shuffle": model.shuffle}
        creation = model.id.get_create_plist()
        for code, _, settings, _ in map(creation.get_filter, range(creation.get_nfilters())):
            if code in _LOSSLESS_PLUGINS:
                given = settings[_LOSSLESS_PLUGINS[code] :]
                storage |= {"compression": code, "compression_opts": given}
        if model.compression in ("gzip", "lzf"):
            storage |= {
                "compression": model.compression,
                "compression_opts": model.compression_opts,
            }
    dataset = group.create_dataset(name, model.shape, dtype, **storage)
    dataset.attrs.update(model.attrs)
    return dataset


def _cell_of(dataset: h5py.Dataset) -> Index:
    """The box of values that has one checksum: a chunk, or if those are small some whole rows."""
    chunk = dataset.chunks or (1,)
    if math.prod(chunk) * dataset.dtype.itemsize >= _LEAST_CELL_BYTES:
        return tuple(chunk)
    layer_bytes = chunk[0] * math.prod(dataset.shape[1:]) * dataset.dtype.itemsize
    return chunk[0] * math.ceil(_LEAST_CELL_BYTES / layer_bytes), *dataset.shape[1:]


def _added_member(group: Node, members: set[str] | None) -> str | None:
    """The first that `save` did not write. Release 0.2 kept no list of the `members`."""
    known = members or {"Header", "Data", *(f"Data/{name}" for name in ARRAY_NAMES)}
    for name in group.names:
        if (path := f"{group.path}/{name}".lstrip("/")) not in known:
            return f"/{path}"
        child = group.child(name)
        is_listed = members is not None or path != "Header"
        if isinstance(child, Node) and is_listed and (added := _added_member(child, members)):
            return added
    return None


class _Forgiving(io.FileIO):
    """HDF5 may crash after a write has failed, so the error waits until it has closed the file."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        try:
            done = 0
            while done < len(view) and not self.error:
                done += super().write(view[done:])
        except OSError as error:
            self.error = error
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0

    def __exit__(self, *failure: Any) -> None:
        super().__exit__(*failure)
        if self.error:
            raise self.error
