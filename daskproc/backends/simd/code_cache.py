"""Machine code kept on disk, a file for each kernel. Losing one only costs compiling it again.

A file holds a SHA-256 checksum of its name and code, and then the code as an object file. The name
changes with everything that shapes the code, this format included.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

_CHECKSUM_BYTES = 32
_LONGEST_WAIT = 120  # seconds, for another process that is compiling the same kernel


def read_or_make(name: str, make: Callable[[], bytes]) -> bytes:
    """The code that is kept under `name`. If none is, or it is damaged, `make` it and keep that."""
    file_name = f"{name}.kernel"
    for folder in _folders():
        if code := _read(folder / file_name):
            return code
    for folder in _folders():
        if _is_writable(folder):
            return _make_once(folder / file_name, make)
    return make()


def _folders() -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "daskproc")
        return
    yield Path(__file__).with_name("__pycache__")
    import platformdirs

    yield platformdirs.user_cache_path("daskproc") / "kernels"


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _make_once(path: Path, make: Callable[[], bytes]) -> bytes:
    """Of the processes that start together, one compiles and the others read its code."""
    import locket

    with ExitStack() as held:
        with suppress(OSError, locket.LockError):  # some file systems have no locks
            lock = locket.lock_file(str(path.with_suffix(".lock")), timeout=_LONGEST_WAIT)
            held.enter_context(lock)
        if not (code := _read(path)):
            code = make()
            _write(path, code)
        return code


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(path, code) else None


def _write(path: Path, code: bytes) -> None:
    aside = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        aside.write_bytes(_checksum(path, code) + code)
        aside.replace(path)
    except OSError:  # on a full disk, the kernel still serves this process
        with suppress(OSError):
            aside.unlink()


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()
