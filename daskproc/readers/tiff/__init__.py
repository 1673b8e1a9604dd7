"""TIFF: the image in one file, or a stack of the images in a folder, a glob or a list."""

from __future__ import annotations

import bisect
import hashlib
import itertools
import math
import os
from dataclasses import dataclass, field
from threading import Condition
from typing import Any

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from daskproc.data import Data
from daskproc.errors import ReadError, warn
from daskproc.ops.masks import Masked
from daskproc.patterns import Pattern
from daskproc.places import each, is_file, is_url, name_of
from daskproc.readers import metadata
from daskproc.readers.checked import CheckedStore, Checks
from daskproc.readers.contents import Entry, Opening
from daskproc.readers.decoding import Coding
from daskproc.readers.files import Stamp, reading
from daskproc.readers.reordered import in_saved_order
from daskproc.readers.series import one_series, tiff_files
from daskproc.readers.tiff import image, saved
from daskproc.readers.tiff.calibration import Calibration, calibration_of
from daskproc.readers.tiff.image import Image, PageForm, RawPage
from daskproc.sources import Store, Stored

_NAMES = {"Y": "y", "X": "x", "S": "sample", "I": None, "Q": None}


@dataclass(frozen=True)
class TiffStore:
    digest: str
    location: str
    dataset: str | None
    form: PageForm
    shape: tuple[int, ...]
    storage_chunk: tuple[int, ...]
    stamps: list[Stamp] = field(compare=False)
    starts: list[int] = field(compare=False)  # the number of each file's first page, then the total
    siblings: list[Stamp] = field(compare=False)  # of an image that goes on in other files

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.form.dtype

    @property
    def files(self) -> tuple[str, ...]:
        """Its files, and the glob that would take in a new one."""
        glob = os.path.join(self.location, "*") if os.path.isdir(self.location) else self.location
        return tuple(dict.fromkeys([*(file.path for file in self.stamps + self.siblings), glob]))

    def checks(self) -> Checks | None:
        return saved.find(self.location, [file.path for file in self.stamps], True)[1]

    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        lead, raw = len(self.shape) - len(self.form.shape), _raw_pages(self.digest)
        ranges = tuple(range(size)[part] for size, part in zip(self.shape, box, strict=True))
        numbers = np.arange(self.starts[-1]).reshape(self.shape[:lead])[box[:lead]].ravel().tolist()
        out = np.empty((len(numbers), *map(len, ranges[lead:])), self.dtype)

        def read_pages(places: list[int]) -> None:
            at = self._file_of(numbers[places[0]])
            with self.stamps[at].unchanged(), reading(self.stamps[at].path):
                for place in places:
                    page = raw.get(numbers[place]) or self._page(at, numbers[place])
                    if isinstance(page, RawPage):
                        raw[numbers[place]] = page
                    page.read_into(out[place], self.form.shape, ranges[lead:])
                    if page.file != self.stamps[at]:
                        page.file.check()

        if is_url(self.stamps[0].path):
            each(read_pages, ([place] for place in range(len(numbers))))
        else:
            for _, in_one_file in itertools.groupby(
                range(len(numbers)), lambda n: self._file_of(numbers[n])
            ):
                read_pages(list(in_one_file))
        return out.reshape(tuple(map(len, ranges)))

    def _file_of(self, number: int) -> int:
        return bisect.bisect_right(self.starts, number) - 1

    def _page(self, at: int, number: int) -> Any:
        image, count = _image(self.stamps[at], self.dataset), self.starts[at + 1] - self.starts[at]
        if image.form != self.form:
            raise ValueError(f"its pages are {image.form}, but the stack's first is {self.form}")
        if image.count != count:
            raise ValueError(
                f"it has {image.count} pages, but the stack's other files have {count}"
            )
        return image.page(number - self.starts[at])


def entries(location: str) -> list[Entry]:
    return image.entries(location) if is_file(location) else []


def open_data(given: str | list[str], opening: Opening) -> Data:
    is_listed = isinstance(given, list)
    location = given if isinstance(given, str) else f"the list from {given[0]}"
    paths = tiff_files(given) if isinstance(given, str) else given
    _image.cache_clear()  # the other files of a set may have changed
    first = _image(Stamp.of(paths[0]), opening.dataset)
    if first.files[1:] and set(map(os.path.realpath, paths)) <= {
        os.path.realpath(f.path) for f in first.files
    }:
        paths = paths[:1]  # each file of a set stands for the whole image
    stored, checks = saved.find(location, paths, is_listed)
    paths = paths if is_listed or (stored and checks) else one_series(location, paths)
    stamps = each(Stamp.of, paths) if is_url(paths[0]) else list(map(Stamp.of, paths))
    first, last = (_image(stamps[at], opening.dataset) for at in (0, -1))
    # Thousands of files are too many to open now. Each is checked when it is read.
    if len(paths) > 2 and first.count == last.count == 1:
        counts = [1] * len(paths)
    else:
        counts = [_image(stamp, opening.dataset).count for stamp in stamps]
    lead, axes, form, count = first.lead, first.axes, first.form, sum(counts)
    is_plain = len(lead) < 2 and axes[0] != "C" and first.series[0].kind != "ome"
    if is_plain and lead:  # ImageJ calls the frames of any stack "slices"
        axes = "I" + axes[1:]
    if is_listed or paths[1:] or (location != paths[0] and not first.files[1:]):
        if is_plain or not lead or axes[: len(lead)] == "T":
            lead, axes = (count,), "I" + axes[len(lead) :]
        elif set(counts) == {first.count} and (last.lead, last.axes) == (lead, first.axes):
            lead, axes = (len(paths), *lead), "I" + axes
        else:
            raise ReadError(f"the files of {location} hold images of different shapes; open each")
    if count < first.pages_of_recording:
        warn(f"{location} holds {count} of the {first.pages_of_recording} frames of its recording")
    shape = (*lead, *form.shape)
    saved_shape = () if stored is None else metadata.restore(stored, paths[0]).shape
    frames = math.prod(saved_shape[:-2])
    if saved_shape[-len(form.shape) :] == form.shape and math.prod(saved_shape) == math.prod(shape):
        shape = saved_shape
    elif stored and checks:
        raise ReadError(f"{location} is damaged: it was saved with shape {saved_shape}")
    elif (
        frames > 1 and count == len(paths) and not is_listed and saved.means_all(location, paths)
    ):  # of version 1
        raise saved.not_whole(location, frames, paths)
    description = metadata.restore_for(shape, stored, location)
    if description is None:
        known = calibration_of(first.tiff, first.series)
        if len(lead) == len(first.lead) == 1 and axes[0] == "I" and len(first.series) == 1:
            axes = _letter_of_pages(first, known, len(paths)) + axes[1:]
        description = _describe(shape, axes, first, known)
    storage_chunk = (1,) * (len(shape) - len(form.shape)) + _storage_chunk(first)
    digest = hashlib.sha256(repr((stamps, opening.dataset)).encode()).hexdigest()
    starts = [0, *itertools.accumulate(counts)]
    store: Store = TiffStore(
        digest,
        location,
        opening.dataset,
        form,
        shape,
        storage_chunk,
        stamps,
        starts,
        first.files[1:],
    )
    if checks:
        store = CheckedStore.of(store, checks, location, TiffStore.checks, store)
    if stored and shape == saved_shape:
        store, description = in_saved_order(store, description, stored.get("order"), location)
    attrs = {} if first.nodata is None else {"_FillValue": first.nodata}
    coding = Coding.of(attrs, form.dtype, paths[0]) if opening.decode else None
    values = Masked(Stored(store, is_url(paths[0])))
    return description.of(values, name_of(paths[0] if is_listed else location), coding)


@cached(LRUCache(8), condition=Condition())
def _image(file: Stamp, dataset: str | None) -> Image:
    return Image(file, dataset)


@cached(LRUCache(16), condition=Condition())
def _raw_pages(digest: str) -> dict[int, RawPage]:
    """The pages of a stack that this process knows how to read by offset."""
    return {}


def _storage_chunk(first: Image) -> tuple[int, ...]:
    key, shape = first.series[0].keyframe, first.form.shape
    if isinstance(first.page(0), RawPage):
        return (1,) * len(shape)
    if not key.is_tiled or shape != key.shape:
        return shape
    sides = {"Y": key.tilelength, "X": key.tilewidth}
    return tuple(sides.get(letter, size) for letter, size in zip(key.axes, shape, strict=True))


def _letter_of_pages(first: Image, calibration: Calibration, files: int) -> str:
    """The pages of a plain stack are times or slices only if the file says how far apart."""
    if first.axes[0] == "Z" and "Z" in calibration.spacings and files == 1:
        return "Z"
    is_time = first.axes[0] != "Z" or "Z" not in calibration.spacings
    return "T" if is_time and "T" in calibration.spacings else "I"


def _describe(
    shape: tuple[int, ...], axes: str, first: Image, calibration: Calibration
) -> metadata.Description:
    key, tail = first.series[0].keyframe, len(first.form.shape)
    if first.form.shape == key.shape and "Q" in axes[-tail:]:
        axes = axes[:-tail] + key.axes
    dims, patterns = metadata.axis_names([_NAMES.get(axis, axis.lower()) for axis in axes]), {}
    if dims[-3:] == ("y", "x", "sample"):  # the standard patterns would take colour for x
        patterns = {"projection": Pattern(("y", "x")), "sinogram": Pattern((dims[0], "x"))}
    coords = calibration.coordinates(axes, dict(zip(dims, shape, strict=True)))
    return metadata.Description(shape, dims, coords, patterns)
