"""`open_scan`: finding the projections, flats, darks and angles of a scan in its files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from daskproc import readers
from daskproc.data import Data, as_data, concat, coordinate, from_array, renamed
from daskproc.docstrings import documented
from daskproc.errors import ArgumentError, ReadError
from daskproc.places import file_and_dataset, is_file, locate, public
from daskproc.previews import Preview, preview_index
from daskproc.readers import PathLike
from daskproc.readers.contents import Opening
from daskproc.readers.decoding import without_values
from daskproc.readers.nexus import IMAGE_KEY, TOMO_DIMS, angle_axis, exchange_reference
from daskproc.readers.nexus.flips import REVERSED_AXES, flips_of, with_flips
from daskproc.readers.nexus.tomography import (
    DETECTOR_PLACES,
    PIXEL_PLACES,
    degrees_in,
    in_degrees,
    is_spacing,
)
from daskproc.tomo.angles import Angles, AnglesLike, given_angles, is_with_unit
from daskproc.tomo.scan import KEYS, Scan, frames_of_kind
from daskproc.tomo.voxels import given_pixel_size

_ANGLE = TOMO_DIMS[0]
_LEAST_TURN = 1.5  # a scan's angles span more, in degrees or in radians


@documented
def open_scan(
    path: PathLike | Sequence[PathLike],
    flats: PathLike | ArrayLike | Data | None = None,
    darks: PathLike | ArrayLike | Data | None = None,
    *,
    dataset: str | None = None,
    angles: AnglesLike | None = None,
    image_key: str | None = None,
    pixel_size: tuple[float, str] | None = None,
    preview: Preview | None = None,
    decode: bool = True,
    mask_value: float | Sequence[float] | None = None,
    partial: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Scan:
    """Open a scan, and find its flats and darks by image key or as Data Exchange keeps them.

    No image is read. If an NXtomo file says that its detector is flipped, the images are given the
    right way round.

    Parameters
    ----------
    path : path or list of paths
        A file or a URL; or a folder, glob or list of TIFF files.
    flats, darks : path, Data, array or float, optional
        Images to use in place of the scan's own: one image, a stack, or one number for all pixels.
        `file::/dataset` names an array inside a file. They are taken to be stored as the
        projections are, and are flipped with them, unless they come from `open_scan` or their file
        declares its own flips.
    dataset : str, optional
        The path of the images inside the file. By default, its signal.
    angles : path, sequence or (either of those, str), optional
        In place of the scan's own: a text file, `file::/dataset` or numbers, with one value for
        each projection, or for each frame of a scan with an image key. A pair adds their unit, as
        in `(values, "radians")`. Angles with a unit are given back in degrees.
        `{"first": 0, "last": 180, "count": 1801}` stands for evenly spaced degrees.
    image_key : str, optional
        The path of the image key inside the file, if it is not the one beside the images.
    pixel_size : (float, str), optional
        The width and height of a pixel at the sample, with its unit, such as `(0.65, "um")`. By
        default, the file's.
    preview : str or list, optional
        The projections, rows and columns to keep, as for `Data.preview`. Flats and darks are
        cropped alike. The coordinates `detector_y` and `detector_x` then number the pixels.
    decode : bool, default True
        Apply the file's scale and offset, and mask what it declares to be no measurement.
    mask_value : number or list of numbers, optional
        Stored values to mask as well.
    partial : bool, default False
        Open what a stopped or running scan has so far.
    storage_options

    Returns
    -------
    Scan
        Its `projections`, `flats` and `darks` are lazy `Data` with the axes (angle, y, x).

    Raises
    ------
    ReadError
        If the file's image key or angles do not fit its images.
    ArgumentError
        If the flats, darks or angles that are given do not fit them.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/scan.npy", np.ones((90, 4, 6)))
    ...     scan = dp.tomo.open_scan(f"{folder}/scan.npy", flats=2, pixel_size=(0.5, "um"))
    >>> scan.projections.coords["pixel_y"].tolist()
    [0.0, 0.5, 1.0, 1.5]
    """
    opening = Opening(dataset, decode, partial, as_scan=True, needs_angles=angles is None)
    data = readers.open_data(path, opening, storage_options)
    if data.ndim != 3:
        raise ArgumentError(f"a scan has 3 axes (angle, y, x), but {data.name} is {data.shape}")
    opened = data
    data, files = _as_stack(data), _Files(replace(opening, needs_angles=False), storage_options)
    if image_key is not None:
        data = _with_image_key(data, readers.open(path, image_key, storage_options=storage_options))
    if angles is not None:
        data = _with_angles(
            data,
            given_angles(angles, storage_options),
            public(str(angles)) if isinstance(angles, str | os.PathLike) else "the list",
        )
    if pixel_size is not None:
        data = _with_pixel_size(data, pixel_size)
    stacks = {"projections": without_values(frames_of_kind(data, "projections"), mask_value)}
    for kind, given in (("flats", flats), ("darks", darks)):
        stack = files.of_scan(path, data, kind) if given is None else files.given(given, kind, data)
        if stack.size == 1 and stack.ndim < 2:
            value = np.asarray(stack, float).reshape(())
            stacks[kind] = _as_stack(as_data(np.broadcast_to(value, data.shape[1:]), copy=True))
        elif stack.ndim in (2, 3) and _as_stack(stack).shape[1:] == data.shape[1:]:
            stacks[kind] = without_values(_lined_up(_as_stack(stack), data), mask_value)
        else:
            raise ArgumentError(
                f"the {kind} are {stack.shape}, but the images are {data.shape[1:]}"
            )
    arguments = {"flats": flats, "darks": darks, "angles": angles}
    arguments = {name: _located(given, storage_options) for name, given in arguments.items()}
    arguments |= {"image_key": image_key, "pixel_size": pixel_size, "preview": preview}
    history = readers.opened_with(opened, "open_scan", **arguments, mask_value=mask_value)
    key = data.coords.get(IMAGE_KEY) if flats is None else None
    times = None if key is None else (np.flatnonzero(key == 0), np.flatnonzero(key == 1))
    scan = Scan(**stacks, times=times)
    return (scan if preview is None else _previewed(scan, preview))._recorded(history)


def _previewed(scan: Scan, preview: Preview) -> Scan:
    images = scan.projections
    frames, *crop = preview_index(preview, images.dims, images.shape)
    coords = images._coords
    for name, dim, length in zip(DETECTOR_PLACES, images.dims[1:], images.shape[1:], strict=True):
        coords = coords.adding(name, dim, np.arange(length))
    flats, darks = (stack[:, crop[0], crop[1]] for stack in (scan.flats, scan.darks))
    times = scan.times and (scan.times[0][frames], scan.times[1])
    return Scan(replace(images, _coords=coords)[frames, crop[0], crop[1]], flats, darks, times)


def _with_image_key(data: Data, key: Data) -> Data:
    if key.shape != data.shape[:1] or not np.isin(values := np.asarray(key), range(4)).all():
        raise ReadError(
            f"{key.name} is no image key for {data.shape[0]} frames, which has for each 0 "
            "(projection), 1 (flat), 2 (dark) or 3 (invalid)"
        )
    return replace(data, _coords=data._coords.adding(IMAGE_KEY, _ANGLE, values.astype(np.int64)))


@dataclass(frozen=True)
class _Files:
    """Opens what goes with a scan as the scan was opened."""

    opening: Opening
    storage_options: Any

    def of_scan(self, path: Any, data: Data, kind: str) -> Data:
        is_sorted = IMAGE_KEY in data._coords or isinstance(path, list | tuple)
        beside = None if is_sorted else self._exchange(path, data.name, kind)
        return frames_of_kind(data, kind) if beside is None else beside

    def given(self, given: Any, kind: str, scan: Data) -> Data:
        """The flats or darks in a file or array. Of a whole scan, only its own are taken."""
        is_list = (
            isinstance(given, list | tuple) and given and isinstance(given[0], str | os.PathLike)
        )
        if not (is_list or isinstance(given, str | os.PathLike)):
            data, is_scan = as_data(given), False
        else:
            path, name = (given, None) if is_list else file_and_dataset(given)
            if not (name or is_list) and (found := self._exchange(path, None, kind)) is not None:
                return found
            data = readers.open_data(
                path, replace(self.opening, dataset=name), self.storage_options
            )
            # A separate scan of flats or darks is often keyed as projections, but does not turn.
            other = "flats" if kind == "darks" else "darks"
            is_scan = not name and (
                _turns(data)
                or data.history == scan.history[: len(data.history)]
                or (not is_list and self._exchange(path, None, other) is not None)
            )
        keys = data.coords.get(IMAGE_KEY, np.zeros(1))
        is_marked = np.isin(keys, (KEYS["flats"], KEYS["darks"])).any()
        part = frames_of_kind(data, kind if is_marked or is_scan else "projections")
        if not part.size:
            raise ArgumentError(
                f"{public(str(given))} is a scan that has no {kind}; its projections are not taken "
                "for them, unless you name the array with file::/dataset"
            )
        return part

    def _exchange(self, path: Any, projections: str | None, kind: str) -> Data | None:
        location, reader = readers.identify(locate(path, self.storage_options))
        is_hdf5 = reader.name == "HDF5" and is_file(location)
        found = exchange_reference(location, projections, kind) if is_hdf5 else None
        if not isinstance(found, str):
            return None if found is None else from_array(found)
        return readers.open_data(location, replace(self.opening, dataset=found, as_scan=False))


def _located(given: Any, storage_options: Any) -> Any:
    """An argument for the history, where a path must lead to its file from any folder."""
    if is_with_unit(given) and degrees_in(given[1]):
        return _located(given[0], storage_options), given[1]
    if not isinstance(given, str | os.PathLike):
        return given
    file, name = file_and_dataset(given)
    return "::".join(filter(None, [locate(file, storage_options), name]))


def _lined_up(references: Data, scan: Data) -> Data:
    """Flats or darks that lie as the scan's images do."""
    if REVERSED_AXES in scan.attrs and REVERSED_AXES in references.attrs:
        return references  # both are the right way round
    return (
        with_flips(references, flips_of(scan))
        if flips_of(references) != flips_of(scan)
        else references
    )


def _with_pixel_size(data: Data, pixel_size: Any) -> Data:
    size, units = given_pixel_size(pixel_size)
    if units is None:
        raise ArgumentError(f"pixel_size needs its unit of length, as in ({size:g}, 'um')")
    coords = data._coords
    for name, dim, length in zip(PIXEL_PLACES, data.dims[1:], data.shape[1:], strict=True):
        coords = coords.adding(name, dim, np.arange(length) * size, units)
    return replace(data, _coords=coords)


def _turns(data: Data) -> bool:
    angles = np.ravel(data.coords.get(_ANGLE, 0))
    return bool(len(known := angles[angles == angles]) and np.ptp(known) > _LEAST_TURN)


def _as_stack(data: Data) -> Data:
    """One image, projections or stored sinograms, with the axes (angle, y, x)."""
    # The slice spacing or frame interval that an image format declares gives no angles.
    of_images = [name for name, coord in data._coords.items() if is_spacing(coord)]
    data = replace(data, _coords=data._coords.without(of_images))
    if data.ndim == 2:
        data = concat([data], "image of the stack")
    elif axis := angle_axis(data.dims):
        data = data.transpose(axis, ...)
    return renamed(data, TOMO_DIMS)


def _with_angles(data: Data, angles: Angles, origin: str) -> Data:
    values = angles.values
    is_projection = data.coords.get(IMAGE_KEY, np.zeros(data.shape[0])) == KEYS["projections"]
    if values.shape == (is_projection.sum(),):
        values, known = np.full(data.shape[0], np.nan), values
        values[is_projection] = known
    elif values.shape != data.shape[:1]:
        others = "" if is_projection.all() else f" among {data.shape[0]} frames"
        raise ArgumentError(
            f"{origin} has {' x '.join(map(str, values.shape)) or 1} angles, but the scan has "
            f"{is_projection.sum()} projections{others}; give one angle for each"
        )
    coord = in_degrees(coordinate(_ANGLE, values, angles.units))
    return replace(data, _coords=data._coords | {_ANGLE: coord})
