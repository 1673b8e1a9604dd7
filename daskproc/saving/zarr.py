"""A Zarr 3 array, compressed with Zstandard.

Tasks write the chunk files themselves. The zarr package would not flush them, and would make the
folders anew if a task outlived a job that has failed.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np

from daskproc.readers import metadata
from daskproc.saving.formats import Format, Parts, new_file

# Higher levels gain little on a detector's noise. With the checksum, damage is an error.
_ZSTD = {"level": 1, "checksum": True}


class Zarr(Format):
    is_folder = True

    @property
    def least_bytes(self) -> int:
        return 0  # how well the data compresses is not known

    def begin(self, path: Path) -> None:
        import zarr

        zarr.create_array(
            path,
            shape=self.shape,
            dtype=self.dtype,
            chunks=self.pieces.shape,
            serializer={"name": "bytes", "configuration": {"endian": "little"}},
            compressors=[{"name": "zstd", "configuration": _ZSTD}],
            chunk_key_encoding={"name": "default", "separator": "."},
            dimension_names=self.dims,
            attributes={metadata.KEY: self.description},
            zarr_format=3,
        )

    def write(self, path: Path, places: None, parts: Parts) -> None:
        from numcodecs import Zstd

        for index, values in parts:
            with new_file(path, ".".join(map(str, ("c", *index)))) as file:
                piece = np.ascontiguousarray(self.pieces.padded(values))
                file.write_bytes(Zstd(**_ZSTD).encode(piece))
