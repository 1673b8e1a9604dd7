"""The crystallographic binary files of PILATUS and other detectors, through fabio."""

from __future__ import annotations

import base64
import hashlib
import io
import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.data import coordinate
from daskproc.errors import require_extra
from daskproc.readers.files import Stamp
from daskproc.readers.handles import Stream, start_of
from daskproc.readers.registry import reader
from daskproc.readers.spacing import Spacing, spaced_axis

_START_OF_VALUES = b"\x0c\x1a\x04\xd5"
_USUAL_HEADER_BYTES = 16 << 10
_GAPS_AND_BAD_PIXELS = (-1, -2)  # of DECTRIS's detectors


@reader(
    accepts=lambda _, start: start.startswith(b"###CBF"), name="CBF", takes_urls=True, many="series"
)
def open_cbf(path: Any) -> Any:
    require_extra("reading CBF", "fabio", "fabio")
    from fabio.cbfimage import DATA_TYPES, CbfImage

    file, image = Stamp.of(os.fspath(path)), CbfImage()
    sizes = _USUAL_HEADER_BYTES, file.size
    if not any(_START_OF_VALUES in start_of(file.path, size) for size in sizes):
        raise ValueError("the file is truncated, or holds no image")  # fabio would seek for ever
    image.readheader(io.BufferedReader(Stream(file)))
    dtype = np.dtype(DATA_TYPES[image.header["X-Binary-Element-Type"]])
    frame = _Frame(file, tuple(image.shape), dtype)

    text = image.header.get("_array_data.header_contents", "")
    attrs: dict[str, Any] = dict(re.findall(r"# ([A-Za-z]\w+)[:=\s]+(.*\S)", text))
    if image.header.get("_array_data.header_convention", "").startswith(("PILATUS", "SLS")):
        attrs["missing_value"] = _GAPS_AND_BAD_PIXELS
    coords = {}
    if found := re.fullmatch(r"(\S+) m x (\S+) m", attrs.get("Pixel_size", "")):
        for dim, size, step in zip("yx", frame.shape, found.groups()[::-1], strict=True):
            coords[dim] = spaced_axis(dim, size, Spacing(float(step), "m"), "space")
    if found := re.fullmatch(r"(-?[\d.]+) deg\.?", attrs.get("Start_angle", "")):
        coords["angle"] = coordinate((), float(found[1]), "degrees")
    return frame, {"dims": ("y", "x"), "coords": coords, "attrs": attrs}


@dataclass(frozen=True)
class _Frame:
    """Each value is stored as its difference from the last, so a frame is decoded whole."""

    file: Stamp
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def chunks(self) -> tuple[int, ...]:
        return self.shape

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        from fabio.cbfimage import CbfImage

        contents = start_of(self.file.path, self.file.size)
        image = CbfImage().read(io.BytesIO(contents), check_MD5=False)
        # fabio only logs what is wrong with the stored bytes.
        start = contents.index(_START_OF_VALUES) + len(_START_OF_VALUES)
        size = int(image.header["X-Binary-Size"])
        if len(stored := memoryview(contents)[start : start + size]) < size:
            raise ValueError("the file is truncated")
        if checksum := image.header.get("Content-MD5"):
            digest = hashlib.md5(stored, usedforsecurity=False).digest()
            if digest != base64.b64decode(checksum):
                raise ValueError("it is corrupt: its values do not match their checksum")
        return image.data[box]
