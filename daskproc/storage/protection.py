"""The inputs of a job, which none of its outputs may change."""

from __future__ import annotations

import fnmatch
import glob
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from daskproc.errors import OutputExistsError
from daskproc.places import is_url

Identity = tuple[int, int]
# The name of an input, and the path that has this identity.
_ByIdentity = dict[Identity | None, tuple[str, Path]]


class Protected:
    """Some paths, globs and URLs. Each is looked up once, however many outputs are checked."""

    def __init__(self, names: Iterable[str], *others: Protected) -> None:
        self.names, self.others = list(dict.fromkeys(names)), others

    def with_more(self, names: Iterable[str]) -> Protected:
        return Protected(names, self)

    def check(self, output: str | os.PathLike[str], replaced: Iterable[Path] = ()) -> None:
        """Refuse an output that is an input, holds one or lies in one.

        `replaced` are further paths that writing it may change.
        """
        if (clash := next(self._clashes(output, list(replaced)), None)) is not None:
            raise OutputExistsError(
                f"writing {output} would change the input {clash}; choose another name"
            )

    def _clashes(self, output: str | os.PathLike[str], replaced: list[Path]) -> Iterator[str]:
        for other in self.others:
            yield from other._clashes(output, replaced)
        if is_url(os.fspath(output)):
            target = f"{str(output).rstrip('/')}/"
            for name in self.names:
                if target.startswith(place := f"{name.rstrip('/')}/") or place.startswith(target):
                    yield name
            return
        path = Path(output)
        themselves, holders, globs = self._index
        inside = [path, *replaced, *(path.iterdir() if path.is_dir() else ())]
        for candidates, known in ((inside, holders), ([*inside, *path.parents], themselves)):
            for identity in map(_identity, candidates):
                # A file that has gone since may have left its number to another.
                if identity in known and _identity(known[identity][1]) == identity:
                    yield known[identity][0]
        yield from (pattern for pattern in globs if _would_match(pattern, str(path)))

    @cached_property
    def _index(self) -> tuple[_ByIdentity, _ByIdentity, list[str]]:
        """The inputs by their own identities, and by those of the folders above; and the globs."""
        themselves: _ByIdentity = {}
        holders: _ByIdentity = {}
        globs, folders = [], set()
        for name in (name for name in self.names if not is_url(name)):
            path = Path(os.path.realpath(name))
            if (identity := _identity(path)) is None:
                globs += [name] if glob.has_magic(name) else []
                continue
            themselves[identity] = name, path
            for folder in (folder for folder in path.parents if folder not in folders):
                folders.add(folder)
                holders[_identity(folder)] = name, folder
        holders.pop(None, None)
        return themselves, holders, globs


def _would_match(pattern: str, path: str) -> bool:
    """Whether a glob would take in a new file. One of TIFF files takes in no others."""
    (folders, names), name = os.path.split(pattern), os.path.basename(path).lower()
    is_tiff = name.endswith((".tif", ".tiff"))
    is_of_its_kind = is_tiff or os.path.splitext(name)[1] == os.path.splitext(names.lower())[1]
    if not (is_of_its_kind and fnmatch.fnmatchcase(name, names.lower())):
        return False
    matches = [folders] if os.path.isdir(folders) else glob.glob(folders)
    wanted = _identity(Path(path).parent)
    return wanted is not None and any(_identity(Path(match)) == wanted for match in matches)


def _identity(path: Path) -> Identity | None:
    """What is the same for every name of a file, in any letter case and through any mount."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
