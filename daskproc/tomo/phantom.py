"""A synthetic NXtomo scan with a real detector's faults, for the demo and the benchmarks."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from daskproc.tomo.scan import KEYS

# Balls as (x, y, height, radius, attenuation), in half-widths of the detector. A negative
# attenuation makes a pore in the large ball.
_BALLS = (
    (0.0, 0.0, 0.0, 0.58, 0.7),
    (0.25, 0.1, 0.15, 0.14, 2.5),
    (-0.2, 0.25, -0.2, 0.1, 4.0),
    (-0.15, -0.25, 0.1, 0.17, -0.7),
    (0.1, -0.1, -0.35, 0.06, -0.7),
)
_BEAM_COUNTS, _DARK_COUNTS, _READ_NOISE = 30000, 100, 3
_ZINGER_SHARE, _ZINGER_COUNTS = 1e-5, 25000
_DRIFTING_SHARE, _DRIFT = 5e-3, 0.95
_REFERENCE_FRAMES = 10  # flats, and darks, at each end of the scan


def write_phantom(
    path: Path,
    shape: tuple[int, int, int],
    *,
    axis_offset: float = 0,
    has_artefacts: bool = False,
    **storage: Any,
) -> None:
    """Write a scan whose projections have `shape`. `storage` goes to h5py's `create_dataset`.

    The axis of rotation lies `axis_offset` pixels to the right of the detector's middle. Artefacts
    are zingers, and pixels whose gain has changed since the flats, which make stripes.
    """
    count, height, width = shape
    references = [KEYS["darks"]] * _REFERENCE_FRAMES + [KEYS["flats"]] * _REFERENCE_FRAMES
    keys = np.array(references + [KEYS["projections"]] * count + references[::-1], np.int32)
    angles = np.pad(np.linspace(0, 180, count, endpoint=False), len(references), mode="edge")

    rng = np.random.default_rng(0)
    rows = _heights(height, width)[:, None]
    columns = np.linspace(-1, 1, width, dtype=np.float32)
    gain = rng.normal(1, 0.02, (height, width))
    beam = (_BEAM_COUNTS * gain * np.exp(-0.2 * columns**2 - 0.6 * rows**2)).astype(np.float32)
    dark = rng.normal(_DARK_COUNTS, 5, (height, width)).astype(np.float32)
    dark[rng.random(dark.shape) < 2e-4] = 20000  # hot pixels
    from_axis = columns - np.float32(axis_offset * _pixel_size(width))
    drift = np.ones_like(beam)
    if has_artefacts:
        drift[rng.random(beam.shape) < _DRIFTING_SHARE] = _DRIFT

    with h5py.File(path, "w-") as file:
        images = lay_out(file, keys, angles, (height, width), storage)
        for number, (key, angle) in enumerate(zip(keys, angles, strict=True)):
            photons = beam * (key != KEYS["darks"])
            if key == KEYS["projections"]:
                photons *= drift * np.exp(-_attenuation(float(angle), rows, from_axis))
            noise = rng.standard_normal(beam.shape, np.float32) * np.sqrt(photons + _READ_NOISE**2)
            if has_artefacts:
                hits = rng.integers(noise.size, size=rng.poisson(_ZINGER_SHARE * noise.size))
                noise.flat[hits] += _ZINGER_COUNTS
            images[number] = np.clip(photons + dark + noise, 0, 65535).astype(np.uint16)


def true_slice(shape: tuple[int, int, int], row: int) -> NDArray[np.float32]:
    """The attenuation of each pixel that `reconstruct` should find in a row of such a scan."""
    _, height, width = shape
    places = (np.arange(width) - width // 2) * _pixel_size(width)
    image, level = np.zeros((width, width), np.float32), _heights(height, width)[row]
    for x, y, ball_height, radius, attenuation in _BALLS:
        squared = (places - x) ** 2 + (places[:, None] + y) ** 2 + (level - ball_height) ** 2
        image[squared < radius**2] += attenuation * _pixel_size(width)
    return image


def _pixel_size(width: int) -> float:
    return 2 / max(1, width - 1)


def _heights(height: int, width: int) -> NDArray[np.float32]:
    return np.linspace(1, -1, height, dtype=np.float32) * np.float32(height / width)


def _attenuation(degrees: float, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
    total = np.zeros((len(rows), len(columns)), np.float32)
    for x, y, height, radius, attenuation in _BALLS:
        centre = float(x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees)))
        half_chord_squared = radius**2 - (rows - height) ** 2 - (columns - centre) ** 2
        total += 2 * attenuation * np.sqrt(np.maximum(half_chord_squared, 0))
    return total


def lay_out(
    file: h5py.File,
    keys: NDArray[Any],
    angles: NDArray[Any],
    image_shape: tuple[int, int],
    storage: dict[str, Any],
) -> h5py.Dataset:
    """Make NXtomo's groups, and return the dataset for the images."""
    classes = {
        "entry": "NXentry",
        "entry/instrument": "NXinstrument",
        "entry/instrument/detector": "NXdetector",
        "entry/sample": "NXsample",
        "entry/data": "NXdata",
    }
    for name, nexus_class in classes.items():
        file.create_group(name).attrs["NX_class"] = nexus_class
    entry, detector = file["entry"], file["entry/instrument/detector"]
    file.attrs["default"], entry.attrs["default"] = "entry", "data"
    entry["definition"], entry["sample/name"] = "NXtomo", "synthetic phantom"
    entry["sample/rotation_angle"] = angles
    entry["sample/rotation_angle"].attrs["units"] = "degrees"
    detector["image_key"] = keys
    images = detector.create_dataset(
        "data", (len(keys), *image_shape), np.uint16, **{"chunks": (1, *image_shape), **storage}
    )
    plot = entry["data"]
    plot.attrs.update(signal="data", axes=["rotation_angle", ".", "."])
    plot["data"], plot["image_key"] = images, detector["image_key"]
    plot["rotation_angle"] = entry["sample/rotation_angle"]
    for linked in (images, detector["image_key"], entry["sample/rotation_angle"]):
        linked.attrs["target"] = linked.name  # which makes a hard link a NeXus link
    return images
