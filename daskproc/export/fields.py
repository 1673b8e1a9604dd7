"""The fields of an export: whatever users give, as sources with a row for each record."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc import engine
from daskproc.arrays import in_memory, is_lazy, is_stored, is_xarray
from daskproc.data import Frames, as_data
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.ops.masks import Masked
from daskproc.patterns import FrameAxes
from daskproc.records.codec import value_bound
from daskproc.records.schema import Field, type_name
from daskproc.records.values import infer_types
from daskproc.samplers.keyed import Ids
from daskproc.settings import Resources
from daskproc.sources import Cached, Memory, Source, arrange, as_rows, select_along, stretch
from daskproc.sources.picks import Positions, simplest, whole
from daskproc.steps.history import HistoryEntry

# A task reads a "window" of records at a time, which is small enough for the processor's cache.
_WINDOW_BYTES, _WINDOW_ROWS = 1 << 20, 1 << 13
# If the budget allows, windows grow so that a huge job has no more than this many to plan.
_MOST_WINDOWS = 20_000


@dataclass(frozen=True)
class Column:
    rows: Source
    history: HistoryEntry | None

    @property
    def objects(self) -> NDArray[Any] | None:
        """The values as an array of objects, if they are text or arrays of varying shape, or else
        None.
        """
        is_object = isinstance(self.rows, Memory) and self.rows.dtype.hasobject
        return self.rows.values if is_object else None  # type: ignore[attr-defined]


class Fields:
    """Checked fields, all with the same number of rows. A mask is a field `NAME_mask`."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        if not isinstance(given, Mapping):
            raise ArgumentTypeError(
                f'fields is a dict, such as {{"image": frames}}, not {type(given).__name__}'
            )
        self.columns: dict[str, Column] = {}
        found = {name: _rows(name, field) for name, field in given.items()}
        counts = [rows.values.shape[0] for rows, _ in found.values() if rows.values.ndim]
        if not counts:
            raise ArgumentError("records need at least one field that is not a single value")
        for name, (rows, history) in found.items():
            if not rows.values.ndim:
                rows = rows.each(_repeated, counts[0])
            self.columns[name] = Column(rows.filled(0) if rows.mask else rows.values, history)
            if rows.mask is not None:
                if f"{name}_mask" in given:
                    raise ArgumentError(
                        f"field {name!r} has a mask, which needs the name {name}_mask; rename the "
                        "other field, or give this one filled(value)"
                    )
                self.columns[f"{name}_mask"] = Column(rows.mask, history)
        lengths = {name: column.rows.shape[0] for name, column in self.columns.items()}
        if len(set(lengths.values())) > 1:
            told = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise ArgumentError(f"every field needs one row for each frame, but {told}")
        self.rows = max(lengths.values())

    def types(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        return {name: _type(name, column) for name, column in self.columns.items()}

    def sizes(self, field: Field, ids: Ids) -> NDArray[np.int64]:
        """Bound the stored size of a field whose size varies: for each sampled value, or once for
        all.
        """
        column = self.columns[field.name]
        if column.objects is not None:
            return np.array([value_bound(field, value) for value in column.objects[ids]], np.int64)
        if not field.is_number:
            return np.array([column.rows.itemsize])
        return np.array([value_bound(field, np.broadcast_to(0, column.rows.shape[1:]))])

    def largest_bytes(self, field: Field, ids: Ids) -> int:
        """A bound on the size in memory of the largest sampled value."""
        column = self.columns[field.name]
        if column.objects is None:
            return math.prod(column.rows.shape[1:]) * column.rows.itemsize
        return int(self.sizes(field, ids).max(initial=0))

    def target(
        self,
        title: str,
        ids: Ids,
        shares: Sequence[Positions],
        writing_bytes: Callable[[int], int] = lambda window: 0,
    ) -> engine.Target:
        """A task for each share of the records, which reads all fields a window at a time.

        `writing_bytes` gives the memory that the sink takes for a window of so many records.
        """
        order, fields = simplest(ids), [column.rows for column in self.columns.values()]
        roots = [(select_along(rows, 0, order), (0, *whole(rows.shape[1:]))) for rows in fields]

        def grid(available: Resources) -> engine.Grid:
            size = _window(fields, sum(map(len, shares)), available)
            windows: list[Positions] = []
            runs = []
            for share in shares:
                first = len(windows)
                windows += (share[start : start + size] for start in range(0, len(share), size))
                runs.append(range(first, len(windows)))
            nbytes = writing_bytes(max(map(len, windows), default=0))
            return engine.Grid(roots, [windows or [range(0)]], runs, nbytes)

        return engine.Target(title, grid)


def _window(fields: Sequence[Source], count: int, available: Resources) -> int:
    """How many of the `count` records a task reads at a time."""
    record_bytes = max(1, sum(math.prod(rows.shape[1:]) * rows.itemsize for rows in fields))
    making_bytes = sum(math.prod(rows.shape[1:]) * rows.layout.working_bytes for rows in fields)
    wanted = max(min(_WINDOW_BYTES // record_bytes, _WINDOW_ROWS), math.ceil(count / _MOST_WINDOWS))
    fitting = available.task_memory // 2 // (making_bytes + 2 * record_bytes)
    size = max(1, int(min(wanted, fitting) * available.share))
    # With whole storage chunks, records in the file's order decode each chunk once.
    storage_chunk = max(rows.layout.storage_chunk[0] for rows in fields)
    if storage_chunk <= min(fitting * available.share, 32 * size):
        return math.ceil(size / storage_chunk) * storage_chunk
    return size


def _type(name: str, column: Column) -> tuple[str, tuple[int, ...]]:
    if column.objects is not None and len(column.objects):
        return infer_types([{name: value} for value in column.objects])[name]
    return type_name(name, column.rows.dtype), column.rows.shape[1:]


def _rows(name: str, field: Any) -> tuple[Masked, HistoryEntry | None]:
    values = field.data if is_xarray(field) else field
    is_here = not (isinstance(values, Frames) or is_lazy(values) or is_stored(values))
    data = as_data(_in_memory(values) if is_here else field)
    if not data.ndim:
        if data.dtype.hasobject and not isinstance(field, str | bytes):
            raise ArgumentTypeError(
                f"field {name!r} is a {type(field).__name__}, not a value or rows"
            )
        return data._masked, data._history
    if data.dtype.hasobject and not (is_here or isinstance(data._source, Memory)):
        raise ArgumentTypeError(f"field {name!r} is a lazy array of objects; compute it first")
    axes = field._axes if isinstance(field, Frames) else FrameAxes(tuple(range(1, data.ndim)), (0,))
    return data._masked.each(as_rows, axes), data._history


def _repeated(value: Source, count: int) -> Source:
    if isinstance(value, Memory):
        return Memory(np.broadcast_to(value.values, count))
    return stretch(arrange(Cached(value, "a constant"), [None]), [count])


def _in_memory(field: Any) -> NDArray[Any]:
    if isinstance(field, str | bytes):
        return np.array(field, object)
    if isinstance(field, list | tuple) and not any(map(np.ma.isMaskedArray, field)):
        # An array would round large integers among floats, and turn numbers among text into text.
        is_plain = all(isinstance(value, Number) for value in field)
        if not is_plain or np.array(field).tolist() != list(field):
            return np.fromiter(field, object, len(field))
    array = in_memory(field)
    return array.astype(object) if array.dtype.kind in "UST" and array.ndim == 1 else array
