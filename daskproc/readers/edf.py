"""The ESRF's data format, with one frame or many in a file, through fabio."""

from __future__ import annotations

import io
import os
import re
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import require_extra
from daskproc.readers.files import Stamp
from daskproc.readers.handles import Stream
from daskproc.readers.metadata import axis_names
from daskproc.readers.raw import RawArray, WithMask
from daskproc.readers.registry import reader
from daskproc.readers.spacing import Spacing, spaced_axis

_STRUCTURE = re.compile(r"EDF_.*|HeaderID|Image|ByteOrder|DataType|Dim_\d|Size|Compression", re.I)


def _is_edf(path: Any, first_bytes: bytes) -> bool:
    is_named = os.fspath(path).lower().endswith(".edf")
    has_cards = re.search(rb"(?i)\n(Dim_1|EDF_\w+) *=", first_bytes) is not None
    return first_bytes.lstrip().startswith(b"{") and (is_named or has_cards)


@reader(accepts=_is_edf, name="EDF", takes_urls=True, many="series")
def open_edf(path: Any, decode: bool = True) -> Any:
    require_extra("reading EDF", "fabio", "fabio")
    file = Stamp.of(os.fspath(path))
    frames = _frames_in(file)
    array: Any = _Frames(file, frames)
    attrs = {
        key: value
        for key, value in frames[0].header.items()
        if not _STRUCTURE.fullmatch(key) and all(f.header.get(key) == value for f in frames)
    }
    cards = {key.lower(): value for key, value in attrs.items()}
    if dummy := float(cards.get("dummy") or 0):  # 0 says that there is none
        attrs["_FillValue"] = dummy
        if decode and (margin := float(cards.get("ddummy") or 0)):
            array = WithMask(array, lambda _, values: np.abs(values - dummy) <= margin)
    dims, coords = axis_names([*[None] * len(array.shape), "y", "x"][-len(array.shape) :]), {}
    for dim, card in {"x": "psize_1", "y": "psize_2"}.items():
        if dim in dims and (size := re.fullmatch(r"([\d.eE+-]+)( m)?", cards.get(card, ""))):
            length = array.shape[dims.index(dim)]
            coords[dim] = spaced_axis(dim, length, Spacing(float(size[1]), "m"), "space")
    return array, {"dims": dims, "coords": coords, "attrs": attrs}


def _frames_in(file: Stamp) -> list[Any]:
    """fabio would fill up a truncated frame with zeros."""
    from fabio.edfimage import EdfImage

    stream: Any = io.BufferedReader(Stream(file))
    stream.lock = threading.Lock()  # which fabio's own files have
    image = EdfImage().read(stream)
    if image.incomplete_file:
        raise ValueError("the file is truncated")
    frames = list(image.frames())
    if len({(frame.shape, frame.dtype) for frame in frames}) != 1:
        raise ValueError("its frames differ in shape or type")
    if any(frame.bfname for frame in frames):
        raise ValueError("its values are in another file; join the two with fabio-convert")
    return frames


class _Frames:
    """The frames of a file, without a first axis if it has only one. It keeps no file open."""

    def __init__(self, file: Stamp, frames: list[Any]) -> None:
        self._file, self._lead = file, (len(frames),) * (len(frames) > 1)
        self.shape, self.dtype = (*self._lead, *frames[0].shape), np.dtype(frames[0].dtype)
        self._plain = [self._plain_values(frame) for frame in frames]
        is_compressed = None in self._plain
        self.chunks = (1,) * len(self._lead) + tuple(frames[0].shape) if is_compressed else None

    def _plain_values(self, frame: Any) -> RawArray | None:
        cards = {key.lower(): value for key, value in frame.header.items()}
        if not cards.get("compression", "none").lower().startswith("no"):
            return None
        if frame.blobsize < frame.size:
            raise ValueError(f"frame {frame.index} holds fewer values than its header says")
        order = ">" if "High" in cards["byteorder"] else "<"
        return RawArray(self._file, frame.start, frame.shape, self.dtype.newbyteorder(order))

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        numbers = range(self.shape[0])[box[0]] if self._lead else range(1)
        part = box[len(self._lead) :]
        compressed = _frames_in(self._file) if self.chunks else []
        frames = [(self._plain[number] or compressed[number].data)[part] for number in numbers]
        return np.stack(frames) if self._lead else frames[0]
