"""Datasets at a URL. Their records are read in place."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from daskproc.errors import MissingFileError
from daskproc.places import Url


def find_member(url: Url) -> Any:
    """Find the file at `url`, or else the dataset's first shard.

    The possible names are tried one by one, since a web server cannot list a folder.
    """
    candidates = (url.with_name(url.name + "0" * digits) for digits in range(4))
    if found := next(filter(Url.is_file, candidates), None):
        return found
    raise MissingFileError(f"there are no records at {url}; check the URL")


@contextmanager
def index_here(index: Any) -> Iterator[Path]:
    """The path of an index, or of a copy if it is at a URL: SQLite needs a file."""
    if not isinstance(index, Url):
        yield index
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, index.name)
        with suppress(MissingFileError):
            copy.write_bytes(index.get())
        yield copy
