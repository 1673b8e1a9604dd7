"""PoCL's cache of compiled kernels, which it loads unchecked: a damaged file aborts the process.

So our kernels get a folder of their own. Beside each file there lies a seal, an empty file with
the checksum in its name, and a file that no longer fits its seal is removed before PoCL starts.
"""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_VARIABLE = "POCL_CACHE_DIR"


@contextmanager
def checked_cache() -> Iterator[None]:
    """Within the block, point PoCL to our checked cache. Its devices must first be listed there."""
    before = os.environ.get(_VARIABLE)
    os.environ[_VARIABLE] = str(_folder())
    for path, seals in _files():
        with suppress(OSError):
            # A file without a seal may be one that another process has just made, and needs.
            if not path.stat().st_size or (seals and _seal(path) not in seals):
                for stale in (path, *seals):
                    stale.unlink()
    atexit.register(seal_new_files)
    try:
        yield
    finally:
        del os.environ[_VARIABLE]
        os.environ.update({} if before is None else {_VARIABLE: before})


def seal_new_files() -> None:
    for path, seals in _files():
        if not seals:
            with suppress(OSError):
                _seal(path).touch()


def _seal(path: Path) -> Path:
    return path.with_name(f"{path.name}.{zlib.crc32(path.read_bytes()):08x}.seal")


def _files() -> Iterator[tuple[Path, list[Path]]]:
    """Each program and compiled kernel, with its seals. PoCL moves them into place whole."""
    for folder, _, names in os.walk(_folder()):
        for name in names:
            if name in ("program.bc", f"{Path(folder).parent.name}.so"):
                seals = [n for n in names if n.startswith(name) and n.endswith(".seal")]
                yield Path(folder, name), [Path(folder, seal) for seal in seals]


@cache
def _folder() -> Path:
    """Choose a writable cache folder, without which PoCL cannot compile and offers no device."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get(_VARIABLE) or Path(caches, "pocl"), "daskproc").absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="daskproc-pocl-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
