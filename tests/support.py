"""What tests of every part use."""

import ctypes
import io
import os
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest import mock

import dask
import pytest

ROOT = Path(__file__).parent.parent
SECRET = "hunter2hunter2"  # the made-up key of the S3 mock
LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
HOME = "USERPROFILE" if sys.platform == "win32" else "HOME"  # the variable that `~` stands for
# The status of a process that `psutil.Process.kill` has ended.
KILLED = signal.SIGTERM if sys.platform == "win32" else -signal.SIGKILL


def not_on_windows(lacking):
    """Marks a test whose method needs something that Windows does not have."""
    return pytest.mark.skipif(sys.platform == "win32", reason=f"Windows has no {lacking}")


UNDER_WINE = sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version")
only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs calls of Linux")


def symlink(target, link):
    """Make a symbolic link, or skip. Windows lets few users make one, and Wine only pretends to."""
    with suppress(OSError):
        os.symlink(target, link)
    need(os.path.islink(link), "this user cannot make symbolic links")


def other_name(folder):
    """Another path to this folder: through a link or, on Windows, in capitals."""
    if sys.platform == "win32":
        return folder.with_name(folder.name.upper())
    (link := folder.with_name(f"{folder.name}-link")).symlink_to(folder.name)
    return link


def examples(count):
    """So many examples in `make test-all`, and a third of them otherwise."""
    from hypothesis import settings

    return settings(max_examples=count if os.environ.get("DASKPROC_TEST_ALL") else count // 3)


def need(present, reason):
    """Skip without something optional, except in CI, where its absence is a failure."""
    if not present:
        (pytest.fail if os.environ.get("DASKPROC_TEST_REQUIRE_ALL") else pytest.skip)(reason)


def python(*arguments, timeout=300, **options):
    """Run this interpreter, and capture its output as text."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def cli(*arguments, **options):
    return python("-m", "daskproc", *arguments, **options)


def cli_here(*arguments):
    """Like `cli`, but in this process, which saves starting Python."""
    from daskproc.cli import main

    out, err, argv = io.StringIO(), io.StringIO(), ["daskproc", *map(str, arguments)]
    with (
        mock.patch("sys.argv", argv),
        mock.patch("warnings.formatwarning"),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        main()
    return subprocess.CompletedProcess(argv, stop.value.code or 0, out.getvalue(), err.getvalue())


def nothing_computed():
    """A context in which any Dask computation fails the test."""

    def refuse(*_args, **_kwargs):
        raise AssertionError("something was computed")

    return dask.config.set(scheduler=refuse)


def python_calls(work):
    """Python's calls stand in for time, which a busy machine would blur."""
    calls = 0

    def note(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(note)
    try:
        return work(), calls
    finally:
        sys.setprofile(None)


def snapshot(folder):
    """Every path under `folder`, with the contents of the files."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
