"""A Zarr 3 array, compressed with Zstandard.

The zarr package makes the metadata, and tasks write the chunk files themselves. It would not flush
them, and would make the folders anew if a task outlived a job that has failed.
"""

from __future__ import annotations

import base64
import json
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.readers import metadata
from daskproc.saving.formats import Chunks, Format, is_described
from daskproc.saving.pieces import Index
from daskproc.saving.registry import writer
from daskproc.storage import Tree
from daskproc.storage.destination import names_in

# Higher levels gain little on a detector's noise. With the checksum, damage is an error.
_ZSTD = {"level": 1, "checksum": True}
ARRAY_FILE = re.compile(r"zarr\.json|c(\.\d+)+")


@writer(".zarr")
class Zarr(Format):
    is_folder, last_file = True, "zarr.json"

    @property
    def least_bytes(self) -> int:
        return 0  # how well the data compresses is not known

    def foreign(self, path: Path) -> str | None:
        for name in names_in(path):
            if not (ARRAY_FILE.fullmatch(name) and (path / name).is_file()):
                return name
        return None if is_described(path / "zarr.json") else "an array"

    def is_own_file(self, name: str) -> bool:
        return bool(ARRAY_FILE.fullmatch(name))

    def _describe(self, tree: Tree, places: None, stored: dict[str, Any]) -> None:
        tree.put(
            [("zarr.json", self._metadata(self.shape, self.pieces.shape, {metadata.KEY: stored}))]
        )

    def _metadata(self, shape: Index, chunk: Index, attributes: dict[str, Any]) -> bytes:
        import zarr

        files: dict[str, Any] = {}
        zarr.create_array(
            zarr.storage.MemoryStore(files),
            shape=shape,
            dtype=self.dtype,
            chunks=chunk,
            serializer={"name": "bytes", "configuration": {"endian": "little"}},
            compressors=[{"name": "zstd", "configuration": _ZSTD}],
            chunk_key_encoding={"name": "default", "separator": "."},
            dimension_names=self.dims,
            zarr_format=3,
        )
        attributes = attributes | self.labels
        if self.fill_value is not None:
            attributes["_FillValue"] = _as_xarray_has_it(self.fill_value)
        array = json.loads(files["zarr.json"].to_bytes())
        return json.dumps({**array, "attributes": attributes}).encode()

    def _write(self, tree: Tree, places: None, chunks: Chunks) -> None:
        tree.put(chunk_file(index, self.pieces.padded(values)) for index, values in chunks)


def chunk_file(index: Index, values: NDArray[Any], folder: str = "") -> tuple[str, bytes]:
    """The name and the contents of a chunk's file."""
    from numcodecs import Zstd

    name = folder + ".".join(map(str, ("c", *index)))
    return name, Zstd(**_ZSTD).encode(np.ascontiguousarray(values))


def _as_xarray_has_it(value: Any) -> Any:
    """JSON has no NaN, so a float goes as the bytes of a double."""
    if value.dtype.kind in "iu":
        return int(value)
    parts = [
        base64.b64encode(struct.pack("<d", part)).decode() for part in (value.real, value.imag)
    ]
    return parts if value.dtype.kind == "c" else parts[0]
