"""MRC and CCP4 images, stacks and volumes. mrcfile reads the header."""

from __future__ import annotations

import io
import os
from typing import Any

import numpy as np

from daskproc.errors import require_extra, warnings_ignored
from daskproc.readers.files import Stamp
from daskproc.readers.handles import Stream
from daskproc.readers.metadata import axis_names
from daskproc.readers.raw import RawArray
from daskproc.readers.registry import reader
from daskproc.readers.spacing import Spacing, spaced_axis

_HEADER_BYTES = 1024
_IMOD_STAMP = 1146047817


def _is_mrc(path: Any, first_bytes: bytes) -> bool:
    """Older microscopes leave out the mark, so then the name must tell."""
    is_named = os.fspath(path).lower().endswith((".mrc", ".mrcs", ".st", ".ali"))
    return len(first_bytes) >= _HEADER_BYTES and (first_bytes[208:211] == b"MAP" or is_named)


@reader(accepts=_is_mrc, name="MRC", takes_urls=True)
def open_mrc(path: Any) -> Any:
    require_extra("reading MRC", "mrc", "mrcfile")
    from mrcfile import utils
    from mrcfile.mrcinterpreter import MrcInterpreter

    file = Stamp.of(os.fspath(path))
    with warnings_ignored():  # of a missing mark or machine stamp
        stream = io.BufferedReader(Stream(file))
        header = MrcInterpreter(stream, permissive=True, header_only=True).header
    shape, dtype = utils.data_shape_from_header(header), utils.data_dtype_from_header(header)
    stamp, flags = np.frombuffer(bytes(header.extra2), header.mode.dtype, 2, 40)
    if dtype == np.int8 and stamp == _IMOD_STAMP and not flags & 1:  # IMOD's mark for signed bytes
        dtype = np.dtype(np.uint8)
    array = RawArray(file, _HEADER_BYTES + int(header.nsymbt), shape, dtype)

    # Sections, rows and columns may each run along any axis of the cell.
    order = [int(header.maps), int(header.mapr), int(header.mapc)]
    names = ["xyz"[number - 1] for number in order] if sorted(order) == [1, 2, 3] else list("zyx")
    firsts = dict(zip(names, (header.nzstart, header.nystart, header.nxstart), strict=True))
    if header.ispg == 0:  # the images of a stack lie along no axis of space
        names = names[1:]
    dims, coords = axis_names([*[None] * (len(shape) - len(names)), *names]), {}
    has_origin = any(header.origin.item())
    for name in names:
        length, samples = header.cella[name], int(header[f"m{name}"])
        if length > 0 and samples > 0:
            step = _as_written(length / samples)
            start = _as_written(header.origin[name]) if has_origin else int(firsts[name]) * step
            spacing = Spacing(step, "angstrom", start)
            coords[name] = spaced_axis(name, shape[dims.index(name)], spacing, "space")
    return array, {"dims": dims, "coords": coords}


def _as_written(number: Any) -> float:
    """The header's floats have 32 bits, in which 1.35 is 1.350000023."""
    return float(f"{float(number):.7g}")
