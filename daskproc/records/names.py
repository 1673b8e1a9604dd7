"""What a dataset's files are called."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.places import Url, is_url, locate, public

MOST_SHARDS = 1000
INDEX_ENDING = ".db"
# Of the usual 255 bytes, leave room for a shard's number and for the endings that we add.
_LONGEST_BASE = 230


def absolute(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"expected the path of a dataset, not {path!r:.60}")
    if is_url(str(path)):
        raise ArgumentError(f"{public(str(path))} is a URL, to which only write_records can write")
    try:
        result = Path(path).expanduser().absolute()
    except RuntimeError:
        raise ArgumentError(f"{path} names the home folder of no known user; try ~/") from None
    if os.path.isdir(result) or str(path).endswith(("/", os.sep)):
        raise ArgumentError(f"{path} is a folder; name a dataset in it, such as train.mindrecord")
    return result


def place(path: Any, storage_options: Any) -> Any:
    """Return the `Url` of a dataset, which is used like a `Path`, or else its absolute path."""
    is_address = isinstance(path, str) and is_url(path)
    found = locate(path, storage_options) if is_address else path
    return found if isinstance(found, Url) else absolute(found)


def is_parquet(path: Any) -> bool:
    is_path = isinstance(path, str | os.PathLike)
    return is_path and public(os.fspath(path)).rstrip("/" + os.sep).lower().endswith(".parquet")


def check_base(base: str) -> None:
    if re.search(r"""[\\:*?"<>|`&;']""", base) or base != base.strip() or not base.isprintable():
        raise ArgumentError(f"MindSpore cannot open a file named {base!r}; choose a plainer name")
    if len(base.encode()) > _LONGEST_BASE:
        raise ArgumentError(f"a dataset's name can have {_LONGEST_BASE} bytes; {base} has more")


def shard_names(base: str, count: int, existing: Sequence[str] = ()) -> tuple[str, ...]:
    """Name shards as MindSpore does: `base` alone for one, and with a padded number for several."""
    if count == 1 and not existing:
        return (base,)
    width = len(existing[0]) - len(base) if existing else len(str(count - 1))
    return (*existing, *(base + str(i).zfill(width) for i in range(len(existing), count)))


def base_of(names: Sequence[str]) -> str | None:
    """The name that a dataset was written to, or None if its shards are not named from one."""
    base = os.path.commonprefix(list(names))  # noqa: RUF071  (of names, not paths)
    return base if base and all(is_shard_name(base, name) for name in names) else None


def is_shard_name(base: str, name: str) -> bool:
    return name.startswith(base) and re.fullmatch("[0-9]{0,4}", name[len(base) :]) is not None


def possible_bases(path: Path) -> list[Path]:
    """List the datasets that `path` could be the name of, or a shard of."""
    bases = (path.name[:end] for end in range(len(path.name), 0, -1))
    return [path.with_name(b) for b in bases if b.strip(".") and is_shard_name(b, path.name)]


def index_path(shard: Path) -> Path:
    return shard.with_name(shard.name + INDEX_ENDING)


def sqlite_leftovers(shard: Path) -> list[Path]:
    """List the journals that SQLite leaves after a crash, and would apply to a new index."""
    return [shard.with_name(shard.name + INDEX_ENDING + end) for end in ("-journal", "-wal")]
