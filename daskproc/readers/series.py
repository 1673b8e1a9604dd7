"""Which files a folder or a glob means, and in what order."""

from __future__ import annotations

import bisect
import fnmatch
import glob
import itertools
import os
import re
from collections import Counter
from decimal import Decimal
from typing import Any

from daskproc.errors import MissingFileError, ReadError
from daskproc.places import Url, folder_of, is_file, joined, name_of
from daskproc.readers.contents import listing

_TIFF_SUFFIXES = (".tif", ".tiff")
# A minus is a sign only where it cannot be the separator.
_NUMBER = re.compile(r"((?:\+|(?<![a-z\d])-)?\d+(?:\.\d+)?)")
_REMEDY = "choose files with a glob, or give a list of them in order"


def is_glob(location: str) -> bool:
    """A path that exists is meant as it is, even with [ ] in it."""
    exists = is_file if isinstance(location, Url) else os.path.exists
    return glob.has_magic(location) and not exists(location)


def is_tiff_name(path: str) -> bool:
    return path.lower().endswith(_TIFF_SUFFIXES)


def matching(folder: str, pattern: str) -> list[str]:
    """What matches in some folders, in any letter case, and in natural number order."""
    files = [
        joined(match, name)
        for match in ([folder] if isinstance(folder, Url) else _folders(folder))
        for name in _names(match)
        # macOS leaves a ._ file beside each.
        if not name.startswith(".") and fnmatch.fnmatchcase(name.lower(), pattern.lower())
    ]
    return sorted(files, key=lambda path: (_natural(path), path))


def tiff_files(location: str) -> list[str]:
    """The TIFF files that a file name, a folder or a glob means."""
    if is_file(location):
        return [location]
    is_folder = os.path.isdir(location) or (
        isinstance(location, Url) and not glob.has_magic(location)
    )
    folder, pattern = (location, "*") if is_folder else (folder_of(location), name_of(location))
    files = list(filter(is_tiff_name, matching(folder, pattern)))
    if files:
        return files
    if os.path.isdir(location):
        raise ReadError(f"{location} is a folder with neither a Zarr array nor TIFF files in it")
    raise MissingFileError(f"{location} does not exist and matches no file; check the path")


def one_series(location: str, files: list[str]) -> list[str]:
    """The files of each folder in the order that their names mean. Anything unclear is refused."""
    folders = itertools.groupby(files, os.path.dirname)
    return [path for _, members in folders for path in _in_order(location, list(members))]


def _in_order(location: str, files: list[str]) -> list[str]:
    if len(files) == 1:
        return files
    signed = any(re.search(r"\+\d", name_of(path)) for path in files)
    forms, numbers = zip(*(_parsed(name_of(path), signed) for path in files), strict=True)
    if len(series := Counter(forms)) > 1:
        suffix = ".tif*" if is_tiff_name(files[0]) else os.path.splitext(files[0])[1]
        commonest = series.most_common()[0][0].replace("#", "*[0-9]")
        example = joined(folder_of(files[0]), commonest + suffix)
        found = listing(f"{form.replace('#', '*')} ({count})" for form, count in series.items())
        raise ReadError(
            f"{location} holds several series of files: {found}; choose one with a glob such "
            f"as {example}, or give a list of files"
        )
    fields = [
        (at, list(map(Decimal, column))) for at, column in enumerate(zip(*numbers, strict=True))
    ]
    unique = [(at, values) for at, values in fields if len(set(values)) == len(files)]
    counters = [
        (at, values) for at, values in unique if max(values) - min(values) == len(files) - 1
    ]
    if not unique:
        raise ReadError(
            f"no number in the names of {location} runs through all files, so they may be several "
            f"series: {listing(map(name_of, files[:3] + files[-3:]))}; {_REMEDY}"
        )
    at, values = (counters or unique)[0]
    order = sorted(range(len(files)), key=values.__getitem__)
    # With "1.9" before "1.10" it is no fraction. Other numbers must not tell another order.
    rivals: list[Any] = [column for _, column in counters]
    rivals = rivals or [list(zip(*(column for _, column in fields), strict=True))]
    parts = [numbers_of_file[at].partition(".") for numbers_of_file in numbers]
    if len({len(part[2]) for part in parts}) > 1 and any(
        part[2].endswith("0") for part in parts if part[2][1:]
    ):
        rivals.append([(int(whole), int(rest or 0)) for whole, _, rest in parts])
    if any(sorted(range(len(files)), key=rival.__getitem__) != order for rival in rivals):
        raise ReadError(f"the order of the files in {location} is unclear; {_REMEDY}")
    steps = [values[b] - values[a] for a, b in itertools.pairwise(order)]
    usual, count = Counter(sorted(steps)).most_common(1)[0]
    if usual == 1 or 2 * count > len(steps):  # times and measured angles have no usual step
        gaps = [
            (a, b) for a, b in itertools.pairwise(order) if values[b] - values[a] > usual * 3 / 2
        ]
        beside = (_parsed(name, signed) for name in _names(folder_of(files[0])) if gaps)
        there = sorted(
            Decimal(their_numbers[at])
            for form, their_numbers in beside
            if form == forms[0] and _same_but(at, their_numbers, numbers[0])
        )
        for a, b in gaps:  # a glob may have left out the files between
            if bisect.bisect_right(there, values[a]) >= bisect.bisect_left(there, values[b]):
                raise ReadError(
                    f"there is a gap in the numbers of {location}: {name_of(files[b])} follows "
                    f"{name_of(files[a])}; restore the files, or give a list of those to open"
                )
    return [files[number] for number in order]


def _same_but(at: int, one: list[str], other: list[str]) -> bool:
    return one[:at] + one[at + 1 :] == other[:at] + other[at + 1 :]


def _parsed(name: str, signed: bool) -> tuple[str, list[str]]:
    """The name with # for each number, and the numbers."""
    stem = os.path.splitext(name)[0].lower()
    parts = (re.compile(r"([+-]?\d+(?:\.\d+)?)") if signed else _NUMBER).split(stem)
    return "#".join(parts[::2]), parts[1::2]


def _names(folder: str) -> list[str]:
    return folder.names() if isinstance(folder, Url) else os.listdir(folder)


def _folders(pattern: str) -> list[str]:
    """The folders that match. A part that exists is meant as it is, even with [ ] in it."""
    parent, name = os.path.split(pattern)
    if os.path.exists(pattern) or not name:
        return [pattern] if os.path.isdir(pattern) else []
    matches = (os.path.join(f, n) for f in _folders(parent) for n in glob.glob(name, root_dir=f))
    return list(filter(os.path.isdir, matches))


def _natural(path: str) -> list[str | int]:
    parts = re.split(r"(\d+)", os.path.splitext(path)[0].lower())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]
