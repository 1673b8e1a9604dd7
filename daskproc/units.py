"""Units of length and of time, under the many spellings that files and people use."""

from __future__ import annotations

# The size of each unit, by its name in OME-Zarr.
METRES = {"kilometer": 1e3, "meter": 1.0, "centimeter": 1e-2, "millimeter": 1e-3}
METRES |= {"micrometer": 1e-6, "nanometer": 1e-9, "angstrom": 1e-10, "picometer": 1e-12}
SECONDS = {"day": 86400.0, "hour": 3600.0, "minute": 60.0, "second": 1.0}
SECONDS |= {"millisecond": 1e-3, "microsecond": 1e-6, "nanosecond": 1e-9}

SYMBOLS = {"kilometer": "km", "meter": "m", "centimeter": "cm", "millimeter": "mm"}
SYMBOLS |= {"micrometer": "um", "nanometer": "nm", "angstrom": "Angstrom", "picometer": "pm"}
SYMBOLS |= {"day": "d", "hour": "h", "minute": "min", "second": "s"}
SYMBOLS |= {"millisecond": "ms", "microsecond": "us", "nanosecond": "ns"}

_NAMES = {symbol.lower(): name for name, symbol in SYMBOLS.items()} | {n: n for n in SYMBOLS}
_NAMES |= {"micron": "micrometer", "å": "angstrom", "ångström": "angstrom"}
_NAMES |= {"hr": "hour", "sec": "second", "msec": "millisecond", "usec": "microsecond"}


def unit_name(units: str | None) -> str | None:
    """The name, such as "micrometer", of a unit of length or time. None for any other."""
    # `casefold` turns the micro sign into the Greek letter.
    text = (units or "").strip().casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    text = text.replace("metre", "meter")
    return _NAMES.get(text.removesuffix("s") if len(text) > 3 else text)


def metres_in(units: str | None) -> float:
    """How many metres one of these units is, or 0 if they are not those of a length."""
    return METRES.get(unit_name(units) or "", 0)


def seconds_in(units: str | None) -> float:
    """How many seconds one of these units is, or 0 if they are not those of a time."""
    return SECONDS.get(unit_name(units) or "", 0)
