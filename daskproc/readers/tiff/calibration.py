"""What ImageJ and OME say of the axes of a TIFF: pixel sizes, frame intervals and channels."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from daskproc.data import coordinate
from daskproc.errors import warn
from daskproc.readers.spacing import AXIS_TYPES, Spacing, spaced_axis

if TYPE_CHECKING:
    from xarray import Variable

_NO_UNITS = ("", "pixel", "pixels", "reference frame")
# For each axis, the attribute with its step, and the unit that OME assumes.
_OME_STEPS = {
    "T": ("TimeIncrement", "s"),
    "Z": ("PhysicalSizeZ", "\N{MICRO SIGN}m"),
    "Y": ("PhysicalSizeY", "\N{MICRO SIGN}m"),
    "X": ("PhysicalSizeX", "\N{MICRO SIGN}m"),
}


@dataclass(frozen=True)
class Calibration:
    """Axes go by tifffile's letters."""

    spacings: dict[str, Spacing] = field(default_factory=dict)
    channel_names: tuple[str, ...] = ()
    declares_axes: bool = False  # tifffile also gives letters to those of a file that does not

    def coordinates(self, axes: str, sizes: dict[str, int]) -> dict[str, Variable]:
        """For an array whose axes have these letters, and these names and lengths."""
        coords = {}
        for letter, (dim, size) in zip(axes, sizes.items(), strict=True):
            axis_type = "channel" if letter == "S" else AXIS_TYPES.get(letter.lower())
            if letter in self.spacings or letter == "S" or (axis_type and self.declares_axes):
                spacing = self.spacings.get(letter, Spacing())
                coords[dim] = spaced_axis(dim, size, spacing, axis_type)
            if letter == "C" and len(self.channel_names) == size:
                coords[f"{dim}_name"] = coordinate(dim, list(self.channel_names))
        return coords


def calibration_of(tiff: Any, series: list[Any]) -> Calibration:
    """Of one series of a `TiffFile`, or of several that are stacked."""
    try:
        if series[0].kind == "ome":
            return _of_ome(tiff, series)
        if (described := tiff.pages.first.imagej_description) is not None:
            return _of_imagej(tiff.pages.first, described, series[0].axes)
    except (ValueError, ZeroDivisionError, ElementTree.ParseError) as error:
        warn(f"the pixel size in {tiff.filehandle.path} is left out: {error}")
    return Calibration()


def _spacing(step: Any, units: str, origin: Any = 0) -> Spacing:
    """`origin` is the position, in pixels, at which the coordinate is 0."""
    known = None if units.lower() in _NO_UNITS else units
    return Spacing(float(step), known, 0.0 - float(origin) * float(step))


def _of_imagej(page: Any, description: str, axes: str) -> Calibration:
    # ImageJ writes the micro sign, and all else that is not ASCII, as Java's escapes.
    text = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda found: chr(int(found[1], 16)), description)
    said = {key.strip(): value.strip() for key, value in re.findall("(.+?)=(.*)", text)}
    steps = {"Z": said["spacing"]} if "spacing" in said else {}
    for letter in "YX":
        if resolution := page.tags.valueof(f"{letter}Resolution"):
            steps[letter] = resolution[1] / resolution[0] if resolution[0] else 0
    spacings = {}
    for letter, step in steps.items():
        units = said.get(f"{letter.lower()}unit", said.get("unit", ""))
        spacing = _spacing(step, units, said.get(f"{letter.lower()}origin", 0))
        if spacing.is_usable and (spacing.units or (letter == "Z" and spacing.step != 1)):
            spacings[letter] = spacing
    if float(said.get("finterval", 0)):
        spacings["T"] = _spacing(said["finterval"], said.get("tunit", "s"))
    is_hyperstack = "C" in axes or {"T", "Z"} <= set(axes)
    return Calibration(spacings, declares_axes=is_hyperstack)


def _of_ome(tiff: Any, series: list[Any]) -> Calibration:
    images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image")
    if len(images) == len(tiff.series):
        chosen = set(map(id, series))
        images = [
            image for image, one in zip(images, tiff.series, strict=True) if id(one) in chosen
        ]
    else:  # tifffile has passed over some
        names = {one.name for one in series}
        images = [image for image in images if image.get("Name", "") in names]
    found = [_of_ome_pixels(pixels) for image in images for pixels in image.findall("{*}Pixels")]
    if any(other.spacings != found[0].spacings for other in found):
        raise ValueError("its images differ in that; open one, with dataset= or --dataset")
    if found and all(other == found[0] for other in found):
        return found[0]
    return Calibration(found[0].spacings if found else {}, declares_axes=True)


def _of_ome_pixels(pixels: ElementTree.Element) -> Calibration:
    spacings = {
        letter: _spacing(pixels.get(key), pixels.get(f"{key}Unit", default_units))
        for letter, (key, default_units) in _OME_STEPS.items()
        if key in pixels.attrib
    }
    names = tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel"))
    return Calibration(spacings, names if all(names) else (), declares_axes=True)
