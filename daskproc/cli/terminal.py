"""Output streams that escape control characters, so that no name from a file can steer the
terminal.
"""

from __future__ import annotations

import sys
import warnings
from typing import Any, TextIO

from daskproc.display import printable
from daskproc.errors import inert


class _Inert:
    """A text stream that spells out control characters, whoever writes them."""

    # Without this, Click would bypass the stream whenever it finds the encoding unsuitable.
    buffer = None

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        # A progress bar starts by going back to the first column.
        start = "\r" if text.startswith("\r") else ""
        encoding = self._stream.encoding or "utf-8"
        shown = inert(text.removeprefix(start)).encode(encoding, "backslashreplace")
        self._stream.write(start + shown.decode(encoding))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def take_over() -> None:
    """Make all later output plain text, and each warning one line."""
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is not None:
            setattr(sys, name, _Inert(stream))
    warnings.formatwarning = lambda message, *_, **__: f"warning: {one_line(message)}\n"


def one_line(message: object) -> str:
    return printable(message).replace("\n", " ")
