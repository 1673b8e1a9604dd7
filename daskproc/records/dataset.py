"""A dataset's files: their names, and making them appear whole or not at all."""

from __future__ import annotations

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from daskproc.errors import ArgumentError, OutputExistsError

MOST_SHARDS = 1000


def shard_names(base: str, shards: int) -> tuple[str, ...]:
    """MindSpore's names: the base alone for one shard, and else followed by a padded number."""
    if not 1 <= shards <= MOST_SHARDS:
        raise ArgumentError(f"shards must be from 1 to {MOST_SHARDS}, not {shards}")
    if re.search(r"""[\\:*?"<>|`&;']""", base) or base != base.strip() or not base:
        raise ArgumentError(f"MindSpore cannot open a file named {base!r}; choose a plainer name")
    width = len(str(shards - 1))
    return (base,) if shards == 1 else tuple(f"{base}{i:0{width}}" for i in range(shards))


def first_shard(path: Path) -> Path | None:
    """The file through which the dataset at `path` opens, if there is one."""
    candidates = (path.with_name(path.name + "0" * width) for width in range(4))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def check_free(path: Path, names: tuple[str, ...]) -> None:
    files = [path.with_name(name + ending) for name in names for ending in ("", ".db")]
    taken = first_shard(path) or next(filter(os.path.lexists, [path, *files]), None)
    if taken:
        raise OutputExistsError(f"{taken} already exists; remove it or choose another name")


def staging_folder(path: Path) -> Path:
    """Where to write aside: beside the output, so that a rename can finish the job."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")


def publish(staging: Path, path: Path, names: tuple[str, ...]) -> None:
    """Move finished shards into place. The first goes last, since readers start from it."""
    check_free(path, names)
    for name in reversed(names):
        for ending in (".db", ""):
            (staging / (name + ending)).rename(path.with_name(name + ending))
    shutil.rmtree(staging)


@contextmanager
def removed_on_failure(staging: Path) -> Iterator[None]:
    """If the body fails, remove `staging` and the folders that were made for it."""
    new_parents = [parent for parent in staging.parents if not parent.exists()]
    try:
        yield
    except BaseException:
        shutil.rmtree(staging, ignore_errors=True)
        for parent in new_parents:
            with suppress(OSError):
                parent.rmdir()
        raise
