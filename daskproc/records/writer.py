"""`Writer`: rows from anywhere, into a dataset that appears whole or not at all."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Self

from daskproc.docstrings import documented
from daskproc.errors import ArgumentError, ArgumentTypeError, WriteError, inert, warn
from daskproc.records import layout, names
from daskproc.records.codec import Encoder
from daskproc.records.header import LENGTH, PAGE_SIZES
from daskproc.records.opening import read_records
from daskproc.records.reader import Records
from daskproc.records.site import WriterOptions, checked_mode
from daskproc.records.spool import Spool
from daskproc.records.staging import ShardsOnDisk, complete_on_disk
from daskproc.records.values import InvalidValueError, infer_types
from daskproc.storage import Protected, system
from daskproc.storage.locks import Lock
from daskproc.storage.staging import claim


class Dropped(NamedTuple):
    """A row that a `Writer` has left out because it was invalid.

    Attributes
    ----------
    row : int
        Its number among all the rows that were given, from 0.
    field : str or None
        The field at fault, if there is one.
    reason : str
        What was wrong.
    """

    row: int
    field: str | None
    reason: str


@documented
class Writer:
    """Write rows from your own loop as a MindRecord dataset.

    The rows keep their order, and appear all at once. As a context manager, the writer commits if
    the block ends without an error, and otherwise changes nothing. Threads can share it. For rows
    of large arrays, `write_records` is quicker.

    Parameters
    ----------
    path : str or PathLike
        The dataset's name, on a file system.
    schema : dict, optional
        For each field, a type such as "int32" or "string", a pair (type, shape), or MindSpore's
        ``{"type": ..., "shape": ...}``. One length of a shape may be -1, which lets it vary. By
        default, the first rows decide.
    shards : int, optional
        The number of files, from 1 to 1000. By default there is one.
    mode : {"create", "overwrite", "append"}, default "create"
        What to do about existing records: refuse, replace them, or add to them.
    index_fields
    header_size
    page_size
    widen
    on_invalid : {"raise", "drop"}, default "raise"
        What to do with a row that does not fit the schema: raise an error, or leave it out and warn
        at the end.

    Attributes
    ----------
    dropped : list of Dropped
        The rows that were left out, each with its `row` number, the `field` at fault and the
        `reason`.

    Examples
    --------
    >>> schema = {"spots": ("float32", (-1, 2)), "label": "int32"}
    >>> with dp.records.Writer("spots.mindrecord", schema) as writer:
    ...     for count in range(1, 4):
    ...         writer.write({"spots": np.ones((count, 2), "float32"), "label": count})
    >>> dp.read_records("spots.mindrecord")[2]["spots"].shape
    (3, 2)
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        schema: Mapping[str, Any] | None = None,
        shards: int | None = None,
        *,
        mode: str = "create",
        index_fields: Sequence[str] | None = None,
        header_size: int | None = None,
        page_size: int | None = None,
        widen: bool = False,
        on_invalid: str = "raise",
    ) -> None:
        if on_invalid not in ("raise", "drop"):
            raise ArgumentError(f'on_invalid must be "raise" or "drop", not {on_invalid!r}')
        self._mutex = threading.RLock()
        self.dropped: list[Dropped] = []
        self._drops, self._rows_seen, self._has_failed = on_invalid == "drop", 0, False
        self._options = WriterOptions(shards, index_fields, header_size, page_size, widen)
        mode = checked_mode(mode, ("create", "overwrite", "append"))
        destination = ShardsOnDisk.at(names.absolute(path), mode)
        self._site = site = destination.site
        self._target = site.target
        shard_names = () if site.old_shards else names.shard_names(site.target.name, shards or 1)
        self._destination = replace(
            destination, work_name=destination.attempt, shard_names=shard_names
        )
        self._spool: Spool | None = None
        if schema is not None or site.old_shards:
            self._settle(schema)
        lock = claim(self._target, self._target)
        self._close = weakref.finalize(self, _clean_up, self._destination, lock, os.getpid())
        with self._aborting():
            self._destination.begin(None, {}, lambda tree: None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            self.abort()
        elif self._close.alive or self._has_failed:
            self.commit()

    def write(self, rows: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> None:
        """Add one row, or any number of rows.

        If an invalid row raises an error, the rows before it are kept.

        Parameters
        ----------
        rows : dict or iterable of dict
            Each row has a value for every field. A value is converted to its field's type only if
            nothing is lost, except that Python's floats are rounded to fit.
        """
        if isinstance(rows, Mapping):
            rows = [rows]
        elif isinstance(rows, Records):
            self._site.refuse_inputs(Protected(map(str, rows.files)))
        elif not isinstance(rows, Iterable):
            raise ArgumentTypeError(f"expected a dict, or several, not {type(rows).__name__}")
        with self._mutex:
            self._check_open()
            self._add(rows)

    def commit(self) -> Records:
        """Make all the rows appear at once, and close the writer.

        Returns
        -------
        Records
            The dataset, open for reading.
        """
        self._check_open()
        with self._mutex, self._aborting():
            if self._spool is None:
                raise ArgumentError("no rows were written, so give a schema for the empty dataset")
            if self.dropped:
                row, field, reason = self.dropped[0]
                warn(
                    f"{len(self.dropped)} of {self._rows_seen} rows were invalid and left out; "
                    f"the first is {InvalidValueError(reason, field).at(row)}"
                )
            planned = self._spool.stage()
            destination = replace(self._destination, shard_names=planned.settings.names)
            destination.finish(
                None, b"", lambda tree, _: complete_on_disk(tree, self._site, planned, None)
            )
            destination.publish(None)
            records = read_records(self._target)
        self._close()
        return records

    def abort(self) -> None:
        """Forget the rows, and leave the path as it was."""
        if self._spool is not None:
            self._spool.close()
        self._close()

    def __repr__(self) -> str:
        state = "open" if self._close.alive else "closed"
        rows = self._rows_seen - len(self.dropped)
        return inert(f"<Writer to {self._target}: {rows} rows, {state}>")

    def _add(self, rows: Iterable[Any]) -> None:
        room = (self._options.page_size or PAGE_SIZES[-1]) - LENGTH.size
        for row in rows:
            self._rows_seen += 1
            try:
                spool = self._spool or self._infer(row, rows)
                entry = self._encode(row)
                if entry[1] > room or len(entry[2]) > room:
                    raise self._too_large(row, max(entry[1], len(entry[2])))
            except InvalidValueError as error:
                if not self._drops:
                    raise ArgumentError(error.at(self._rows_seen - 1)) from None
                self.dropped.append(Dropped(self._rows_seen - 1, error.field, error.reason))
                continue
            try:
                spool.add(entry)
            except BaseException:  # half a record may have been written
                with self._aborting():
                    raise

    def _settle(self, types: Mapping[str, Any] | None) -> Spool:
        form = self._site.form(types, self._options)
        self._encode = Encoder(form)
        self._spool = Spool(self._destination.tree(None), self._site, form, self._options)
        return self._spool

    def _infer(self, first: Any, rows: Iterable[Any]) -> Spool:
        if not isinstance(first, Mapping):
            raise InvalidValueError(f"a row must be a dict, not {type(first).__name__}")
        at_hand = rows if isinstance(rows, Sequence) else [first]
        return self._settle(infer_types([row for row in at_hand if isinstance(row, Mapping)]))

    def _too_large(self, row: Mapping[str, Any], size: int) -> InvalidValueError:
        def bulk(name: str) -> int:
            value = row[name]
            return getattr(value, "nbytes", len(value) if isinstance(value, Sequence) else 0)

        reason = layout.too_large(LENGTH.size + size, self._options)
        return InvalidValueError(reason, max(row, key=bulk))

    def _check_open(self) -> None:
        if self._has_failed:
            raise WriteError(f"writing {self._target} has failed; open another writer")
        if not self._close.alive:
            raise ArgumentError('this writer is closed; open another, with mode="append"')

    @contextmanager
    def _aborting(self) -> Iterator[None]:
        try:
            with system.writing(self._target):
                yield
        except BaseException:
            self._has_failed = True
            self.abort()
            raise


def _clean_up(destination: ShardsOnDisk, lock: Lock, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's work alone
        with lock:
            destination.discard()
