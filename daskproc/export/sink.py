"""`write_records`: sampled rows of large arrays, as a dataset that appears whole or not at all."""

from __future__ import annotations

import hashlib
import math
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any, Literal, overload

import numpy as np

from daskproc import engine
from daskproc.data.findings import Findings
from daskproc.docstrings import documented
from daskproc.errors import OutputExistsError, warn
from daskproc.export.contents import Dataset, Planned
from daskproc.export.fields import Fields
from daskproc.export.shards import MindRecordInStore, MindRecordOnDisk
from daskproc.places import UPLOAD_BYTES, Url
from daskproc.records import Records, names
from daskproc.records.opening import parquet_place, read_records
from daskproc.records.site import WriterOptions, checked_mode
from daskproc.samplers import Sampler, Sequential
from daskproc.samplers.base import SamplerLike
from daskproc.samplers.keyed import Ids
from daskproc.samplers.listed import as_sampler
from daskproc.saving.resuming import Identity, checkpoints_of, keeping, to_go_on_with
from daskproc.settings import require_memory
from daskproc.settings.folders import require_shared
from daskproc.sources import input_files
from daskproc.steps.history import HistoryEntry, recorded
from daskproc.storage import Protected, Stopped
from daskproc.training.patches import Patches

# What the calling process holds for each record while it plans a shuffled export.
_ORDER_BYTES = 150
_LABEL = "writing records"


@overload
def write_records(
    path: str | os.PathLike[str],
    fields: Mapping[str, Any] | Patches,
    *,
    sampler: SamplerLike | None = None,
    shards: int | None = None,
    mode: str = "create",
    index_fields: Sequence[str] | None = None,
    header_size: int | None = None,
    page_size: int | None = None,
    widen: bool = False,
    compute: Literal[True] = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Records: ...
@overload
def write_records(
    path: str | os.PathLike[str],
    fields: Mapping[str, Any] | Patches,
    *,
    sampler: SamplerLike | None = None,
    shards: int | None = None,
    mode: str = "create",
    index_fields: Sequence[str] | None = None,
    header_size: int | None = None,
    page_size: int | None = None,
    widen: bool = False,
    compute: Literal[False],
    storage_options: Mapping[str, Any] | None = None,
) -> engine.Job: ...
@documented
def write_records(
    path: str | os.PathLike[str],
    fields: Mapping[str, Any] | Patches,
    *,
    sampler: SamplerLike | None = None,
    shards: int | None = None,
    mode: str = "create",
    index_fields: Sequence[str] | None = None,
    header_size: int | None = None,
    page_size: int | None = None,
    widen: bool = False,
    compute: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Records | engine.Job:
    """Export rows of large arrays as training records, in the order of a sampler.

    The records appear all at once or not at all. A mask becomes a further field, ``NAME_mask``.

    Parameters
    ----------
    path : str or PathLike
        The dataset's name, or a URL on an object store. If it ends in ``.parquet`` it becomes a
        folder of Parquet files, and otherwise MindRecord shards.
    fields : dict or Patches
        The content of each field, by name: `Frames`, which give one frame to each record; an array
        or a list with one row for each record; or a single value, which goes into every record.
    sampler : Sampler, sequence of int or callable, optional
        One record is written for each id of its first epoch. By default, all rows in order.
    shards : int, optional
        The number of files, from 1 to 1000. By default there is one for each 256 MiB.
    mode : {"create", "overwrite", "append", "resume"}, default "create"
        What to do about existing records: refuse, replace them, add to them, or write what an
        interrupted call with the same arguments did not.
    index_fields
    header_size
    page_size
    widen
    compute
    storage_options

    Returns
    -------
    Records or Job
        The dataset, open for reading. With ``compute=False``, the job that will write it.

    Examples
    --------
    >>> frames = dp.from_array(np.zeros((10, 4, 4), "float32")).frames("projection")
    >>> fields = {"image": frames, "label": np.arange(10)}
    >>> sampler = dp.samplers.Random(num_samples=6, seed=1)
    >>> records = dp.write_records("train.mindrecord", fields, sampler=sampler)
    >>> len(records), records[0]["image"].shape
    (6, (4, 4))
    """
    options = WriterOptions(shards, index_fields, header_size, page_size, widen)
    output = prepare(
        path, fields, sampler, mode, options, storage_options=storage_options, is_due=compute
    )
    job = engine.Job([output], _LABEL, operator.itemgetter(0), compute)
    return job.compute() if compute else job


def write_several(
    samplers: Mapping[str, Any], fields: Any, mode: str = "create", **options: Any
) -> Any:
    """Plan one job that writes the same fields to each path. Its result is a list of `Records`."""
    outputs = [
        prepare(path, fields, sampler, mode, WriterOptions(**options))
        for path, sampler in samplers.items()
    ]
    return engine.Job(outputs, _LABEL, list, False)


def prepare(
    path: str | os.PathLike[str],
    fields: Mapping[str, Any] | Patches,
    sampler: Any,
    mode: str,
    options: WriterOptions,
    *,
    storage_options: Mapping[str, Any] | None = None,
    inputs: Protected | None = None,
    overwrite: bool = False,
    is_due: bool = False,
) -> engine.Output:
    """The output for a job. What can be refused before writing is refused here.

    `inputs` are further files to protect. With `overwrite`, the mode "resume" replaces records
    that another job has made. If the job `is_due`, the disk must have room for it now.
    """
    place = (parquet_place if names.is_parquet(path) else names.place)(path, storage_options)
    asked = checked_mode(mode, ("create", "overwrite", "append", "resume"))
    order = Sequential() if sampler is None else as_sampler(sampler)
    # patches are cut in the sampler's order, so their ids are then sequential
    if isinstance(fields, Patches):
        picked = _ids(order, len(fields))
        fields._require_split_of_these(order)
        given, ids = Fields(fields._fields(picked)), np.arange(len(picked))
    else:
        given = Fields(fields)
        picked = ids = _ids(order, given.rows)
    sources = [column.rows for column in given.columns.values()]
    of_order = hashlib.sha256(picked.astype("<i8", copy=False).data).hexdigest()
    identify = partial(Identity.of, sources, list(given.columns), of_order, astuple(options))
    identity = identify()

    protected = (inputs or Protected([])).with_more(input_files(sources))
    dataset = _dataset(place, asked, protected)
    actual, stopped = _resumed(dataset, identity, overwrite) if asked == "resume" else (asked, None)
    planned = dataset.planned(actual, given, ids, options)
    shards, destination = planned.shards, planned.destination
    if not planned.rows:
        destination.tidy(is_finished=True)
        return engine.Output.finished(partial(read_records, dataset.place), destination)
    destination.check_free()
    if not isinstance(place, Url):
        require_shared(dataset.place.parent)

    note = {"fingerprint": identity.text, "mode": actual, "state": planned.state}
    sink = keeping(shards, destination, note, stopped)
    size = len(ids) * max(math.prod(source.shape[1:]) for source in sources)
    findings = Findings(_history(given, order, len(ids)), sources, size)
    done = {number for receipt in sink.kept for number in receipt.parts}
    shards.wanted = [number for number in planned.rows if number not in done]
    shards.found_at = findings.places
    shards.origin = {**note, "job": sink.destination.work_name, "history": findings.listed}
    if is_due:
        sink.check_space()  # this comes first, since planning a job that is too large takes long

    def renewed() -> engine.Output | None:
        if identify() == identity:
            return None
        how: dict[str, Any] = {"storage_options": storage_options, "inputs": inputs}
        return prepare(path, fields, sampler, mode, options, overwrite=overwrite, **how)

    shares = [planned.rows[number] for number in shards.wanted]
    return engine.Output(
        sink,
        given.target(
            "writing shards", ids, shares, partial(_writing_bytes, planned, given, shares)
        ),
        destination,
        protected,
        known=findings.sources,
        remember=findings.remember,
        checkpoints=checkpoints_of(destination) if asked == "resume" and identity.text else None,
        renewed=renewed,
    )


def _dataset(place: Any, mode: str, inputs: Protected) -> Dataset:
    if names.is_parquet(place):
        from daskproc.export.parquet import ParquetFolder

        return ParquetFolder(place, inputs)
    if isinstance(place, Url):
        return MindRecordInStore(place, inputs)
    return MindRecordOnDisk(place, mode, inputs)


def _resumed(dataset: Dataset, identity: Identity, overwrite: bool) -> tuple[str, Stopped | None]:
    """The mode in which an export goes on, and the work of it that has been kept.

    The mode stays "resume" only if this very job has finished. It may have lost shards since.
    """
    stopped = dataset.stopped()
    if stopped and stopped.note["mode"] != "resume":
        return stopped.note["mode"], to_go_on_with(stopped, identity, dataset.place)
    if (origin := dataset.last_origin()) is None:
        return "create", to_go_on_with(stopped, identity, dataset.place)
    if (change := identity.change_since(origin.get("fingerprint"))) is None:
        return "resume", to_go_on_with(stopped, identity, dataset.place)
    if not overwrite:
        raise OutputExistsError(
            f"cannot resume {dataset.place}: it exists, but {change}; choose another name, or the "
            'mode "overwrite"'
        )
    warn(f"making {dataset.place} again: {change}")
    return "overwrite", None


def _writing_bytes(planned: Planned, given: Fields, shares: Iterable[range], window: int) -> int:
    """An upload holds parts of a shard in memory."""
    upload = 0
    if isinstance(planned.destination.place, Url):
        rows = [column.rows for column in given.columns.values()]
        record_bytes = sum(math.prod(each.shape[1:]) * each.itemsize for each in rows)
        upload = min(UPLOAD_BYTES, 2 * record_bytes * max(map(len, shares), default=0))
    return planned.writing_bytes(window) + upload


def _ids(order: Sampler, rows: int) -> Ids:
    count = order.count(rows)
    require_memory(
        count * _ORDER_BYTES, f"the order of {count:,} records", "export fewer, with num_samples"
    )
    return order.ids(rows)


def _history(fields: Fields, sampler: Sampler, count: int) -> HistoryEntry:
    inputs = list(dict.fromkeys(column.history for column in fields.columns.values()))
    order = {"sampler": type(sampler).__name__, "seed": getattr(sampler, "seed", None)}
    return recorded("write_records", inputs, fields=list(fields.columns), **order, records=count)
