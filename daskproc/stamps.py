"""What tells that a file or a folder has changed, without reading it."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any

from daskproc.places import Url, is_url, version_in


def changed_at(path: str, status: os.stat_result) -> int:
    """When a file or its status last changed. Unlike the time of modification, no copying program
    sets this back. On Windows `st_ctime` is the time of creation instead."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        basic_info = (ctypes.c_int64 * 5)()  # FILE_BASIC_INFO, whose fourth member is ChangeTime
        ask = ctypes.windll.kernel32.GetFileInformationByHandleEx
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
            if ask(handle, 0, basic_info, ctypes.sizeof(basic_info)):
                return basic_info[3]
    return status.st_ctime_ns


def member_stamps(path: str) -> list[tuple[Any, ...]] | None:
    """The name, size and version of a file, or of all in a folder. None if they cannot be had."""
    if not is_url(path):
        inside = (os.path.join(root, name) for root, _, names in os.walk(path) for name in names)
        try:
            statuses = {name: os.stat(name) for name in (inside if os.path.isdir(path) else [path])}
        except OSError:
            return None
        return sorted((n, s.st_size, s.st_mtime_ns, changed_at(n, s)) for n, s in statuses.items())
    if not isinstance(path, Url) or path.is_web:
        return None
    members = path.ask("find", detail=True)
    stamps = sorted((name, facts["size"], version_in(facts)) for name, facts in members.items())
    return stamps if all(version for *_, version in stamps) else None
