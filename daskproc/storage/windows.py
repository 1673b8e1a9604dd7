"""The rules of Windows for files, which other systems do not have.

A file that any program has open cannot be replaced or removed there, and no folder above it can be
renamed. So daskproc keeps no file open between reads, and waits for programs that look at a file
for a moment, as virus scanners do. Some names also stand for devices, or for other files.
"""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from daskproc.errors import ArgumentError

T = TypeVar("T")

RULES_APPLY = sys.platform == "win32"

_PAUSES = (0.005, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 1)  # seconds before each new try
_LONGEST_FOLDER = 247  # characters, unless long paths are enabled; a file's path may have 259
_DEVICE = re.compile(
    r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[1-9¹²³]) *(\..*)?", re.IGNORECASE
)


def once_closed(action: Callable[[], T]) -> T:
    """Do something that an open file would prevent, and try again for a few seconds if one does."""
    if not RULES_APPLY:
        return action()
    for pause in _PAUSES:
        try:
            return action()
        except PermissionError:
            time.sleep(pause)
    try:
        return action()
    except PermissionError as error:
        error.strerror = f"{error.strerror}; if another program has it open, close it there"
        raise


def advice_on_length(error: OSError) -> str:
    """Windows says of a path that is too long only that it was not found."""
    longest = max(len(str(name)) for name in (error.filename, error.filename2))
    if RULES_APPLY and isinstance(error, FileNotFoundError) and longest > _LONGEST_FOLDER:
        return (
            f"; its hidden files need a path of {longest} characters, so choose a shorter folder, "
            "or enable long paths in Windows"
        )
    return ""


def refuse_reserved(place: str | os.PathLike[str]) -> None:
    """Refuse a path whose contents Windows would send to a device, hide, or name differently."""
    if not RULES_APPLY:
        return
    path = Path(place)
    for name in path.parts[bool(path.anchor) :]:
        if found := re.search(r'[<>:"|?*\x00-\x1f]', name):
            problem = f"no name may hold {found[0]!r}"
        elif _DEVICE.fullmatch(name):
            problem = f"{name!r} stands for a device"
        elif name.endswith((".", " ")) and name != "..":
            problem = "no name may end in a dot or a space"
        else:
            continue
        raise ArgumentError(f"cannot write {path}: on Windows, {problem}; choose another name")
