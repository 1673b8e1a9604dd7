"""What a writer asks for, and what is already at the path that it writes to."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from daskproc.errors import ArgumentError, OutputExistsError, ReadError
from daskproc.records import dataset, names
from daskproc.records.header import HEADER_SIZES, PAGE_SIZES, Form
from daskproc.records.schema import Schema
from daskproc.records.shard import Shard


@dataclass(frozen=True)
class Options:
    """The caller's choices. None leaves one to daskproc."""

    shards: int | None = None
    index_fields: Sequence[str] | None = None
    header_size: int | None = None
    page_size: int | None = None
    widen: bool = False

    def __post_init__(self) -> None:
        for name, allowed, words in (
            ("shards", range(1, names.MOST_SHARDS + 1), f"from 1 to {names.MOST_SHARDS}"),
            ("header_size", HEADER_SIZES, "a multiple of 4 from 16 KiB to 128 MiB, in bytes"),
            ("page_size", PAGE_SIZES, "a multiple of 4 from 32 KiB to 256 MiB, in bytes"),
        ):
            value = getattr(self, name)
            if value is None:
                continue
            if not isinstance(value, int | np.integer) or int(value) not in allowed:
                raise ArgumentError(f"{name} must be {words}, not {value!r}")
            object.__setattr__(self, name, int(value))
        if (fields := self.index_fields) is not None:
            listed = (
                list(fields) if np.iterable(fields) and not isinstance(fields, str) else [fields]
            )
            object.__setattr__(self, "index_fields", listed)


@dataclass(frozen=True)
class Destination:
    """A path, and the dataset that was there when the writer looked."""

    target: Path
    mode: str
    old_names: tuple[str, ...]
    state: str
    old_shards: tuple[Shard, ...] = ()  # when appending

    @classmethod
    def survey(cls, target: Path, mode: str) -> Destination:
        """Look at `target`, and refuse if `mode` does not allow what is there."""
        dataset.finish_pending(target)
        if mode == "create" and os.path.lexists(target):
            raise _exists(target, 'remove it, choose another name, or use the mode "overwrite"')
        old_names = _dataset_names(target)
        base = names.base_of(old_names) if len(old_names) > 1 else target.name
        if base != target.name:
            if mode != "append" or base is None:
                hint = f"give its name, {base}" if base else "its shards' names have no common base"
                raise _exists(target, f"it is one shard of a dataset: {hint}")
            return cls.survey(target.with_name(base), mode)  # MindSpore's users name any shard
        names.check_base(target.name)
        if mode == "create" and old_names:
            raise _exists(target, 'choose another name, or the mode "overwrite" or "append"')
        state = _state(target, old_names)
        old_shards = dataset.open_dataset(target) if mode == "append" and old_names else ()
        return cls(target, mode, old_names, state, tuple(old_shards))

    def check_unchanged(self, new_names: Sequence[str]) -> None:
        """Refuse if another writer has been here, or other files have the shards' names."""
        if _state(self.target, _dataset_names(self.target)) != self.state:
            raise OutputExistsError(f"{self.target} was changed by another writer; try again")
        for name in sorted(set(new_names) - set(self.old_names)):
            for path in (self.target.with_name(name), self.target.with_name(name + ".db")):
                if os.path.lexists(path):
                    raise _exists(path, "remove it or choose another name")

    def form(self, types: Mapping[str, Any] | None, options: Options) -> Form:
        """The new records' form. When appending it is the dataset's, and `types` may be None."""
        if not self.old_shards:
            assert types is not None
            schema = Schema.declared(types, options.widen)
            return Form(schema, schema.index_fields(options.index_fields))
        form = self.old_shards[0].settings.form
        if types is not None:
            schema = Schema.declared(types)
            if not form.schema.holds(schema):
                raise ArgumentError(
                    f"cannot append ({schema}) to {self.target}, which has ({form.schema})"
                )
        asked = options.index_fields
        if asked is not None and set(form.schema.index_fields(asked)) != set(form.index_fields):
            raise ArgumentError(
                f"{self.target} has the index fields {list(form.index_fields)}, and appending "
                "cannot change them"
            )
        return form


def checked_mode(mode: Any, allowed: Sequence[str]) -> str:
    if not isinstance(mode, str) or mode.lower() not in allowed:
        raise ArgumentError(f"mode must be one of {', '.join(allowed)}, not {mode!r}")
    return mode.lower()


def _exists(path: Path, remedy: str) -> OutputExistsError:
    return OutputExistsError(f"{path} already exists; {remedy}")


def _dataset_names(target: Path) -> tuple[str, ...]:
    try:
        member = dataset.find_member(target)
    except ReadError as error:  # never replace what may be somebody's scan
        raise _exists(target, f"remove it or choose another name ({error})") from error
    if member is None:
        return ()
    return member.settings.names if len(member.settings.names) > 1 else (member.path.name,)


def _state(target: Path, shard_names: Sequence[str]) -> str:
    paths = [target.with_name(name) for name in shard_names]
    found = [(path.name, path.stat()) for path in paths if path.exists()]
    facts = [(name, status.st_size, status.st_mtime_ns) for name, status in found]
    return hashlib.sha256(repr(facts).encode()).hexdigest()
