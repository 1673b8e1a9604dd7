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
from daskproc.records import dataset, index, names
from daskproc.records.header import HEADER_SIZES, PAGE_SIZES, Form
from daskproc.records.schema import Schema
from daskproc.records.shard import Shard
from daskproc.storage import Protected, system, windows

_NOT_OURS = "it is no part of this dataset, or is damaged, so remove it or choose another name"


@dataclass(frozen=True)
class WriterOptions:
    """The caller's options for the layout of shards. None means that daskproc chooses."""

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
class Site:
    """An output's path, and the dataset that was there when the writer first looked."""

    target: Path
    mode: str
    old_names: tuple[str, ...]
    state: str
    old_shards: tuple[Shard, ...] = ()  # when appending
    # names of old shards that unrelated files have taken since
    strangers: frozenset[str] = frozenset()

    @classmethod
    def survey(cls, target: Path, mode: str) -> Site:
        """Look at `target`, and refuse if `mode` does not allow what is there."""
        with system.writing(target):
            return cls._survey(target, mode)

    @classmethod
    def _survey(cls, target: Path, mode: str) -> Site:
        windows.refuse_reserved(target)
        dataset.finish_pending(target)
        if mode == "create" and os.path.lexists(target):
            raise _exists(target, 'remove it, choose another name, or use the mode "overwrite"')
        member = _member(target)
        old_names = member.settings.names if member else ()
        is_theirs = member is not None and not member.settings.form.schema.is_ours
        base = names.base_of(old_names) if member else target.name
        if base != target.name:
            if mode == "append" and is_theirs and base:  # MindSpore's users name any shard
                return cls._survey(target.with_name(base), mode)
            hint = f"give its name, {base}" if base else "its shards' names have no common base"
            raise _exists(target, f"it is one shard of a dataset: {hint}")
        names.check_base(target.name)
        if mode == "create" and old_names:
            raise _exists(target, 'choose another name, or the mode "overwrite" or "append"')
        if mode == "overwrite" and is_theirs:
            raise _exists(target, "daskproc did not write it, so remove it or choose another name")
        state = _state(target, old_names)
        old_shards = dataset.open_dataset(target) if mode == "append" and old_names else ()
        strangers = frozenset(name for name in old_names if _is_stranger(target, name, old_names))
        return cls(target, mode, old_names, state, tuple(old_shards), strangers)

    def check_unchanged(self, new_names: Sequence[str]) -> None:
        """Refuse if another writer has been here, or other files have the shards' names."""
        with system.writing(self.target):
            member = _member(self.target)
            if _state(self.target, member.settings.names if member else ()) != self.state:
                raise OutputExistsError(f"{self.target} was changed by another writer; try again")
            old_shards = set(self.old_names) - self.strangers
            for name in sorted({*new_names, *old_shards}):
                data = self.target.with_name(name)
                if name not in old_shards and os.path.lexists(data):
                    raise _exists(data, _NOT_OURS)
                beside = names.index_path(data)
                if os.path.lexists(beside) and not (name in old_shards and index.is_index(beside)):
                    raise _exists(beside, _NOT_OURS)

    def removed(self, new_names: Sequence[str]) -> tuple[str, ...]:
        """List the old shards that the new dataset does not replace, and that must be removed."""
        return tuple(sorted(set(self.old_names) - self.strangers - set(new_names)))

    def refuse_inputs(self, inputs: Protected) -> None:
        """Refuse if the new records are made from the old ones, by whatever path."""
        inputs.check(self.target, [self.target.with_name(name) for name in self.old_names])

    def form(self, types: Mapping[str, Any] | None, options: WriterOptions) -> Form:
        """Choose the form of the new records.

        An append takes the dataset's, and needs no `types`.
        """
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


def _member(target: Path) -> Shard | None:
    """Open a shard of the dataset at `target`, if there is one. Raise if anything else is there."""
    if target.is_symlink():
        raise _exists(target, "it is a link, so give the path that it leads to, or remove it")
    try:
        member = dataset.find_member(target)
    except ReadError as error:  # never replace what may be somebody's scan
        raise _exists(target, f"remove it or choose another name ({error})") from error
    if member is not None and not member.has_original_name:
        written_as = member.settings.names[member.header.shard_id]
        raise _exists(target, f"it was written as {written_as}; remove it or choose another name")
    return member


def _is_stranger(target: Path, name: str, shard_names: tuple[str, ...]) -> bool:
    """Whether the name of one of the dataset's shards now belongs to some other file."""
    path = target.with_name(name)
    if path.is_symlink():
        return True
    try:
        shard = Shard(path)
    except ReadError:
        return os.path.lexists(path)
    return shard.settings.names != shard_names or not shard.has_original_name


def _state(target: Path, shard_names: Sequence[str]) -> str:
    paths = [target.with_name(name) for name in shard_names]
    found = [(path.name, path.stat()) for path in paths if path.exists()]
    facts = [(name, status.st_size, status.st_mtime_ns) for name, status in found]
    return hashlib.sha256(repr(facts).encode()).hexdigest()
