"""`Records`: a dataset, open for reading."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from dask.utils import format_bytes
from numpy.typing import ArrayLike, NDArray

from daskproc.display import Displayed, Summary, printable
from daskproc.docstrings import documented
from daskproc.errors import ArgumentError, ArgumentTypeError, OutOfRangeError
from daskproc.patterns import index_array, is_index
from daskproc.places import Url, each
from daskproc.records import index, verify
from daskproc.records.codec import Decoder
from daskproc.records.schema import Field
from daskproc.records.shard import Shard
from daskproc.samplers import Sequential
from daskproc.samplers.base import SamplerLike
from daskproc.samplers.listed import as_sampler
from daskproc.settings import resources

if TYPE_CHECKING:
    import dask.array as da

Row = dict[str, Any]
Fields = str | Sequence[str] | None

_IDS_AT_ONCE = 4096
_CHUNK_BYTES, _CHUNK_ROWS = 32 << 20, 1 << 16


class Records(Displayed):
    """A dataset of records that is open for reading.

    Make one with `read_records`. ``records[i]`` reads one record as a dict of its fields, and a
    slice or a list of numbers reads a list of them. Threads can share it, it pickles, and PyTorch's
    `DataLoader` accepts it. It shows the dataset as that was when it was opened.
    """

    _shards: Sequence[Shard]

    def __init__(self, shards: Sequence[Any]) -> None:
        self._shards, self._schema = shards, shards[0].schema
        self._starts = [0, *itertools.accumulate(shard.rows for shard in shards)]
        self._decode = self._decoder(None)
        self._columns: dict[str, NDArray[Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._shards,)

    @property
    def files(self) -> list[Path]:
        """The shards' data files."""
        return [shard.path for shard in self._shards]

    @property
    def schema(self) -> dict[str, dict[str, Any]]:
        """Each field's "type" and, for an array, its "shape"."""
        return self._schema.to_dict()

    @property
    def index_fields(self) -> tuple[str, ...]:
        """The fields that MindSpore can look up and sample by."""
        return self._shards[0].settings.form.index_fields

    @property
    def history(self) -> list[dict[str, Any]]:
        """The inputs and the steps of the last export, as `Data.history` has them."""
        return list((index.read_origin(self._shards[-1]) or {}).get("history", []))

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, which: int | np.integer[Any]) -> Row: ...
    @overload
    def __getitem__(self, which: slice | Sequence[int] | NDArray[Any]) -> list[Row]: ...
    def __getitem__(self, which: Any) -> Row | list[Row]:
        """One record by its number, or a list of them for a slice or a list of numbers."""
        if isinstance(which, int) or is_index(which):
            return self._read(operator.index(which), self._decode)
        return list(self._read_each(self._numbers(which), self._decode))

    def __iter__(self) -> Iterator[Row]:
        return (self._read(number, self._decode) for number in range(len(self)))

    @documented
    def batch(self, which: slice | ArrayLike, fields: Fields = None) -> Row:
        """Read some records, and stack each of their fields into one array.

        Parameters
        ----------
        which : slice or array_like of int or bool
            The numbers of the records, or a truth value for each record.
        fields

        Returns
        -------
        dict
            For each field, an array with one row for each record. Strings, bytes and arrays of
            varying shape come as lists.
        """
        numbers, chosen, decode = self._numbers(which), self._fields(fields), self._decoder(fields)
        columns: Row = {
            f.name: np.empty((len(numbers), *f.shape), f.dtype)
            if f.is_fixed
            else [None] * len(numbers)
            for f in chosen
        }
        for at, row in enumerate(self._read_each(numbers, decode)):
            for name, value in row.items():
                columns[name][at] = value
        return columns

    @documented
    def batches(
        self,
        size: int,
        sampler: SamplerLike | None = None,
        *,
        epoch: int = 0,
        start: int = 0,
        drop_last: bool = False,
        fields: Fields = None,
    ) -> Iterator[Row]:
        """Read one epoch in batches, in the order of a sampler.

        Parameters
        ----------
        size : int
            The number of records in a batch.
        sampler : Sampler, sequence of int or callable, optional
            Which records to read, and in what order. By default, all in order.
        epoch
        start
        drop_last
        fields

        Returns
        -------
        iterator of dict
            Each batch, as `batch` gives it.

        Examples
        --------
        >>> records = dp.write_records("five.mindrecord", {"label": np.arange(5)})
        >>> [batch["label"].tolist() for batch in records.batches(2)]
        [[0, 1], [2, 3], [4]]
        """
        self._fields(fields)
        order = Sequential() if sampler is None else as_sampler(sampler)
        groups = order.batches(len(self), size, epoch=epoch, start=start, drop_last=drop_last)
        return (self.batch(numbers, fields) for numbers in groups)

    @documented
    def sample(
        self, sampler: SamplerLike, *, epoch: int = 0, start: int = 0, fields: Fields = None
    ) -> Iterator[Row]:
        """Read one epoch record by record, in the order of a sampler.

        Parameters
        ----------
        sampler : Sampler, sequence of int or callable
            Which records to read, and in what order.
        epoch
        start
        fields

        Returns
        -------
        iterator of dict
            Each record.
        """
        decode = self._decoder(fields)
        groups = as_sampler(sampler).batches(len(self), _IDS_AT_ONCE, epoch=epoch, start=start)
        return (row for numbers in groups for row in self._read_all(numbers, decode))

    def find(self, /, **values: float | str | np.generic) -> NDArray[np.int64]:
        """Find the records whose scalar fields have certain values.

        Parameters
        ----------
        **values : number or str
            The value that each of some fields must have, as in ``find(label=3)``.

        Returns
        -------
        numpy.ndarray of int64
            The numbers of the records that match all of them, in ascending order.
        """
        for name, value in values.items():
            field = self._schema.field(name)
            if field.is_blob:
                raise ArgumentError(f"cannot look up by {name!r}, which holds {field}")
            wanted = (int, float, np.number, np.bool_) if field.is_number else (str,)
            if not isinstance(value, wanted):
                raise ArgumentTypeError(f"field {name!r} holds {field}, so it is never {value!r}")
        if unread := [name for name in values if name not in self._columns]:
            for name, column in self.batch(slice(None), unread).items():
                is_text = isinstance(column, list)
                self._columns[name] = np.asarray(column, object if is_text else None)
        matches = np.ones(len(self), bool)
        for name, value in values.items():
            matches &= self._columns[name] == np.asarray(value, object)[()]
        return np.flatnonzero(matches)

    def array(self, field: str) -> da.Array:
        """View one field of all records as a lazy array.

        Parameters
        ----------
        field : str
            The name of a field that holds numbers, of the same shape in every record.

        Returns
        -------
        dask.array.Array
            An array with one row for each record.
        """
        import dask.array as da
        from dask.base import tokenize

        declared = self._schema.field(field)
        if not declared.is_fixed:
            raise ArgumentError(f"field {field!r} holds {declared}, not numbers of one shape")
        row_bytes = np.dtype(declared.dtype).itemsize * math.prod(declared.shape)
        most = min(_CHUNK_BYTES, resources().task_memory // 4) // row_bytes
        rows = max(1, min(most, _CHUNK_ROWS))
        arrays = [
            da.from_array(
                _Column(type(self), shard, declared),
                (rows, *declared.shape),
                name=f"records-{tokenize(str(shard.path), shard.stamp, field, rows)}",
                fancy=False,
                meta=np.empty((0,) * (1 + len(declared.shape)), declared.dtype),
            )
            for shard in self._shards
            if shard.rows
        ]
        return (
            da.concatenate(arrays)
            if arrays
            else da.empty((0, *declared.shape), dtype=declared.dtype)
        )

    def verify(self) -> list[str]:
        """Read every byte of the dataset, and check the data files and their indexes.

        Returns
        -------
        list of str
            What is wrong with each damaged shard. The list is empty if all is well.
        """
        return list(filter(None, map(verify.problem, self._shards)))

    def rebuild_index(self) -> list[Path]:
        """Write again each ``.db`` index that is lost, stale or damaged.

        Only MindSpore needs these files.

        Returns
        -------
        list of pathlib.Path
            The indexes that were written.
        """
        return list(filter(None, map(verify.rebuild_index, self._shards)))

    def __repr__(self) -> str:
        schema = printable(self._schema)
        return f"<Records: {len(self)} in {len(self._shards)} shard(s) of ({schema})>"

    @property
    def _nbytes(self) -> int:
        return sum(shard.nbytes for shard in self._shards)

    @property
    def _has_checksums(self) -> bool:
        return all(shard.header.has_checksums for shard in self._shards)

    def _summary(self) -> Summary:
        files = self.files
        size = format_bytes(self._nbytes)
        rows: dict[str, object] = {
            "files": f"{files[0]} to {files[-1].name}" if len(files) > 1 else files[0],
            "size": f"{size} in {len(files)} shard(s)",
        }
        for field in self._schema.fields:
            indexed = ", indexed" if field.name in self.index_fields else ""
            rows[f"field {field.name}"] = f"{field}{indexed}"
        return Summary(f"{len(self)} records", rows)

    def _read(self, number: int, decode: Decoder) -> Row:
        starts = self._starts
        at = number + starts[-1] if number < 0 else number
        if not 0 <= at < starts[-1]:
            raise OutOfRangeError(f"record {number} is outside the {len(self)} records")
        shard = bisect.bisect_right(starts, at) - 1
        return self._shards[shard].read(at - starts[shard], decode)

    def _read_each(self, numbers: Sequence[int], decode: Decoder) -> Iterable[Row]:
        if isinstance(self._shards[0].path, Url):
            return each(lambda number: self._read(number, decode), numbers)
        return map(self._read, numbers, itertools.repeat(decode))

    def _read_all(self, numbers: NDArray[np.int64], decode: Decoder) -> Iterator[Row]:
        """Read records as `_read_each` does, but find the shards of all the numbers at once."""
        starts = np.array(self._starts)
        at = np.searchsorted(starts, numbers, side="right") - 1
        shards, rows = map(self._shards.__getitem__, at.tolist()), numbers - starts[at]
        return map(type(self._shards[0]).read, shards, rows.tolist(), itertools.repeat(decode))

    def _numbers(self, which: Any) -> Sequence[int]:
        if isinstance(which, slice):
            return range(len(self))[which]
        numbers = index_array(which)
        if numbers.dtype == bool and numbers.shape == (len(self),):
            numbers = np.flatnonzero(numbers)
        if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
            hint = "; for a whole field, use .array(name)" if isinstance(which, str) else ""
            raise ArgumentTypeError(f"{which!r:.60} is not a slice or a list of numbers{hint}")
        return numbers.tolist()

    def _fields(self, fields: Fields) -> Sequence[Field]:
        if fields is None:
            return self._schema.fields
        return [self._schema.field(n) for n in ([fields] if isinstance(fields, str) else fields)]

    def _decoder(self, fields: Fields) -> Decoder:
        return Decoder(
            self._shards[0].settings.form, {field.name for field in self._fields(fields)}
        )


class _Column:
    """The values of one field in one shard, with the attributes that
    `dask.array.from_array` needs."""

    def __init__(self, kind: type[Records], shard: Shard, field: Field) -> None:
        self._kind, self._shard, self._name = kind, shard, field.name
        self.shape, self.dtype = (shard.rows, *field.shape), np.dtype(field.dtype)
        self.ndim = len(self.shape)
        # As on any stored array, these give the smallest unit of reading, and the files that no
        # output may replace.
        self.storage_chunk, self.files = (1, *field.shape), (os.fspath(shard.path),)

    def __getitem__(self, index: tuple[slice | int, ...]) -> Any:
        first, *rest = index
        rows = range(self._shard.rows)[first]
        is_one = isinstance(rows, int)
        block = self._kind([self._shard]).batch([rows] if is_one else rows, self._name)[self._name]
        return block[(0 if is_one else slice(None), *rest)]
