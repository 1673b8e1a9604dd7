"""The image in one TIFF file. tifffile says what it is; we check that it is whole, and read it."""

from __future__ import annotations

import io
import json
import math
import re
import struct
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray

from daskproc.readers.contents import Entry, absent, several
from daskproc.readers.files import Stamp, reading
from daskproc.readers.handles import Stream, handle
from daskproc.readers.limits import MAX_AXES, check_text
from daskproc.readers.metadata import KEY
from daskproc.readers.runs import read_boxes, read_runs

_TEXT_TAGS = (270, 305)  # ImageDescription and Software, which tifffile loads with the page
_MAX_TAGS = 4096  # tifffile's own limit
_MAX_OME_PLANES = 1 << 22  # tifffile makes a list of them, whether they exist or not
_GDAL_NODATA = 42113


@dataclass(frozen=True)
class PageForm:
    """What all pages of a stack have in common."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.shape} {self.dtype}"


class RawPage(NamedTuple):
    """A page that is stored as a plain array."""

    file: Stamp
    offset: int
    is_swapped: bool

    def read_into(self, out: NDArray[Any], shape: tuple[int, ...], box: tuple[range, ...]) -> None:
        read_boxes(handle(self.file, is_kept=False), np.array([self.offset]), shape, box, out[None])
        if self.is_swapped:
            out.byteswap(inplace=True)


class CodedPage(NamedTuple):
    file: Stamp
    page: Any

    def read_into(self, out: NDArray[Any], shape: tuple[int, ...], box: tuple[range, ...]) -> None:
        """Only the strips or tiles that `box` meets are fetched and decoded."""
        key = self.page.keyframe
        planes, depth, height, width, samples = key.shaped
        rows, columns = range(height), range(width)
        if shape == key.shape:
            y, x = key.axes.index("Y"), key.axes.index("X")
            rows, columns = (range(box[at][0], box[at][-1] + 1) for at in (y, x))
            shape = tuple({y: len(rows), x: len(columns)}.get(at, n) for at, n in enumerate(shape))
            box = tuple(
                range(0, n, p.step) if at in (y, x) else p
                for at, (p, n) in enumerate(zip(box, shape, strict=True))
            )
        tall, wide = (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, width)
        numbers: Any = np.arange(math.prod(key.chunked)).reshape(
            -1, -(-height // tall), -(-width // wide)
        )
        numbers = numbers[
            :, rows[0] // tall : rows[-1] // tall + 1, columns[0] // wide : columns[-1] // wide + 1
        ].ravel()
        starts, sizes = (
            np.array(entries, np.int64)[numbers]
            for entries in (self.page.dataoffsets, self.page.databytecounts)
        )
        stored = np.empty(sizes.sum(), np.uint8).data
        read_runs(handle(self.file, is_kept=False), starts, sizes, stored)
        window = np.empty((planes, depth, len(rows), len(columns), samples), out.dtype)
        tables = {"jpegtables": self.page.jpegtables, "jpegheader": key.jpegheader}
        for number, end, size in zip(numbers.tolist(), sizes.cumsum(), sizes, strict=True):
            part, (plane, z, top, left, _), sides = key.decode(
                bytes(stored[end - size : end]) or None, number, **tables
            )
            top, left = top - rows[0], left - columns[0]
            target = window[
                plane,
                z : z + sides[0],
                max(0, top) : top + sides[1],
                max(0, left) : left + sides[2],
            ]
            if part is None:  # a sparse file leaves out what has no data
                target[...] = key.nodata
            else:
                part = part[:, max(0, -top) :, max(0, -left) :]
                target[...] = part[: len(target), : target.shape[1], : target.shape[2]]
        out[...] = window.reshape(shape)[tuple(slice(p.start, p.stop, p.step) for p in box)]


class Image:
    """One series of a file, or all that are alike, one after the other. Threads can share it."""

    def __init__(self, file: Stamp, dataset: str | None = None) -> None:
        self.file, self._lock = file, threading.Lock()
        with reading(file.path):
            self.tiff = open_tiff(file)
            self.series = _chosen(self.tiff, file.path, dataset)
            first = self.series[0]
            self._each, size = math.prod(first.shape) // first.keyframe.size, first.keyframe.size
            lead = min(
                (at for at in range(first.ndim + 1) if math.prod(first.shape[at:]) == size),
                key=lambda at: first.shape[at:] != first.keyframe.shape,
            )
            self.form = PageForm(first.shape[lead:], first.keyframe.dtype)
            self.count = len(self.series) * self._each
            many = [len(self.series)] * (len(self.series) > 1)
            self.lead, self.axes = (*many, *first.shape[:lead]), "I" * len(many) + first.axes
            self._files = {self.tiff.filehandle.path: file}
            for one_series in self.series if first.kind in ("ome", "mmstack", "ndtiff") else ():
                for number, page in enumerate(one_series):
                    if page is None:
                        raise ValueError(f"plane {number} is missing, or the file that holds it")
                    if (path := page.parent.filehandle.path) not in self._files:
                        self._files[path] = Stamp.of(path)
            self.page(self.count - 1)

    @property
    def files(self) -> list[Stamp]:
        return list(self._files.values())

    @property
    def pages_of_recording(self) -> int:
        """How many pages the header declares, if this file is only a part of them. Otherwise 0."""
        return getattr(self.tiff, "pages_of_recording", 0)

    @property
    def nodata(self) -> str | None:
        """GDAL's mark for what is no measurement."""
        text = self.series[0].keyframe.tags.valueof(_GDAL_NODATA)
        return None if text is None else str(text).strip().replace(",", ".")

    def page(self, number: int) -> RawPage | CodedPage:
        series, number = self.series[number // self._each], number % self._each
        with self._lock:
            is_swapped = not np.dtype(f"{self.tiff.byteorder}u2").isnative
            # A large stack may have a single page, and its other images after the first.
            page = series[0 if series.is_truncated else number]
            if page.parent is self.tiff and not page.is_virtual and series.kind != "lsm":
                page = page.aspage()  # a mere frame is taken on trust to be like the first
        key, file = page.keyframe, self._files[page.parent.filehandle.path]
        if key.dtype is None:
            raise ValueError(f"page {number} has samples of an unknown type")
        if (key.shaped, key.dtype) != (series.keyframe.shaped, self.form.dtype):
            found = PageForm(key.shape, key.dtype)
            raise ValueError(f"page {number} is {found}, but the first is {self.form}")
        skip = number * key.nbytes if series.is_truncated else 0
        if (
            skip + max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
            > file.size
        ):
            raise ValueError(f"the file is truncated in page {number}")
        if page.is_final and sum(page.databytecounts) >= key.nbytes:
            return RawPage(file, page.dataoffsets[0] + skip, is_swapped)
        return CodedPage(file, page)


def entries(path: str) -> list[Entry]:
    with reading(path):
        found = open_tiff(Stamp.of(path)).series
    return [Entry(str(n), s.shape, s.dtype) for n, s in enumerate(found)] if found[1:] else []


def open_tiff(file: Stamp) -> Any:
    """tifffile would load a description of any size, and take a broken chain for a short one."""
    stream = io.BufferedReader(Stream(file), 1024)
    start = stream.read(16)
    order, is_big = "<" if start.startswith(b"II") else ">", b"+" in start[2:4]
    stream.seek(*struct.unpack_from(order + ("8xQ" if is_big else "4xI"), start))
    counter, tag = (
        struct.Struct(order + c) for c in (("Q", "H2xQ8x") if is_big else ("H", "H2xI4x"))
    )
    (count,) = counter.unpack(stream.read(counter.size).ljust(counter.size, b"\0"))
    tags = stream.read(min(count, _MAX_TAGS) * tag.size)
    for code, size in tag.iter_unpack(tags[: len(tags) - len(tags) % tag.size]):
        if code in _TEXT_TAGS:
            check_text(size, f"a description in {file.path}")
    stream.seek(0)
    tiff: Any = tifffile.TiffFile(stream)
    if not (pages := len(tiff.pages)):
        raise ValueError("it has no pages, or is truncated")
    stream.seek(tiff.pages.next_page_offset or 0)
    if stream.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize) and not tiff.is_scanimage:
        raise ValueError(
            f"the file is truncated after page {pages - 1}, or its pages go round in a cycle"
        )
    first = tiff.pages.first
    if tiff.is_ome:
        _check_planes(first.description)
    declared = tiff.imagej_metadata.get("images", 1) if tiff.is_imagej and not tiff.is_ome else 1
    if tiff.is_shaped:
        if len(shape := json_description(first).get("shape", ())) > MAX_AXES:
            raise ValueError(f"it declares {len(shape):,} axes, and may have {MAX_AXES}")
        declared = math.prod(shape) // max(1, first.size)
        if declared == 1 < pages and tiff.is_uniform:  # written page by page: one series is quicker
            tiff.is_shaped = False
    elif 1 < pages < declared:  # each file of a split recording has the header of the whole
        tiff.is_imagej, tiff.pages_of_recording = False, declared
        return tiff
    room = (file.size - first.dataoffsets[0]) // max(1, first.nbytes) if pages == 1 else 0
    if declared > max(pages, room):
        raise ValueError(f"the file is truncated: it should have {declared} images")
    return tiff


def json_description(page: Any) -> dict[str, Any]:
    try:
        return json.loads(page.description) if page.description.startswith("{") else {}
    except ValueError:
        if f'"{KEY}"' in page.description:  # without it, the axes may be in another order
            raise ValueError("its daskproc metadata is damaged") from None
        return {}


def _chosen(tiff: Any, path: str, dataset: str | None) -> list[Any]:
    """Thumbnails, previews and labels are no part of the image."""
    found = [series for series in tiff.series if not series.keyframe.is_reduced] or tiff.series
    if dataset is not None:
        if not (dataset.isdecimal() and int(dataset) < len(tiff.series)):
            raise absent(path, dataset, entries(path))
        return [tiff.series[int(dataset)]]
    pixels = [series.keyframe.imagelength * series.keyframe.imagewidth for series in found]
    found = [
        s for s, area in zip(found, pixels, strict=True) if area > max(pixels) / 2 or len(s) > 1
    ]
    if len({(series.shape, series.dtype, series.keyframe.shaped) for series in found}) > 1:
        raise several(path, entries(path))
    return found


def _check_planes(xml: str) -> None:
    images = re.findall(r"<(?:\w+:)?Pixels\b[^<>]*", xml)
    sizes = (re.findall(r"""\bSize[ZCT]\s*=\s*["'](\d+)""", image)[:3] for image in images)
    if (planes := sum(math.prod(map(int, lengths)) for lengths in sizes)) > _MAX_OME_PLANES:
        raise ValueError(f"it declares {planes:,} planes, and may have {_MAX_OME_PLANES:,}")
