"""`compute`: several results and outputs from one job."""

from __future__ import annotations

import copy
import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import dask

from daskproc import engine
from daskproc.data.collection import Collection
from daskproc.sources import Source
from daskproc.sources.origins import files_behind


def compute(*things: Any, traverse: bool = True, **options: Any) -> tuple[Any, ...]:
    """Compute several results, and write several outputs, in one job.

    It is used as `dask.compute` is, but plans everything together. Saves and reductions that can
    use the same chunks share one pass over their input, and a mapped function runs once for each
    frame. No output appears unless all outputs and all results are ready.

    Parameters
    ----------
    *things : object
        `Data`, and jobs from `save`, `save_all` or `write_records` with ``compute=False``. They may
        be inside lists, tuples, sets, dicts and dataclasses. Other Dask collections are computed by
        `dask.compute` before the job starts. Anything else is returned as it is.
    traverse : bool, default True
        Whether to look inside containers.
    **options : object
        Options of `dask.compute`, such as `scheduler` and `num_workers`.

    Returns
    -------
    tuple
        The `things`, with what its own ``compute()`` would give in the place of each lazy one.

    Raises
    ------
    ValueError
        If two outputs have the same path, or one lies inside another.
    FileExistsError
        If an output would replace an input of any of the `things`.

    Examples
    --------
    >>> data = dp.from_array(np.arange(12.0).reshape(3, 2, 2))
    >>> job = dp.save(data, "copy.zarr", compute=False)
    >>> mean, limits, path = dp.compute(data.mean(0), dp.percentile(data, [0, 50]), job)
    >>> mean
    array([[4., 5.],
           [6., 7.]])
    >>> limits, path.name
    (array([0. , 5.5]), 'copy.zarr')
    """
    lazy: dict[int, Any] = {}

    def note(thing: Any) -> Any:
        # Asking Dask whether `Data` is a collection would plan it.
        if isinstance(thing, Collection) or dask.is_dask_collection(thing):
            lazy[id(thing)] = thing
        return thing

    listed = tuple(_replaced(thing, note, traverse) for thing in things)
    sources: dict[int, Source] = {}
    jobs, others = {}, {}
    for number, thing in lazy.items():
        if isinstance(thing, Collection):
            sources[number] = thing._masked.joined()
        elif isinstance(thing, engine.Job):
            jobs[number] = thing
        else:
            others[number] = thing

    values: dict[int, Any] = {}
    if jobs:
        inputs = files_behind(list(others.values()))
        job = engine.Job.of_all(list(jobs.values()), list(sources.values()), inputs, options)
        values |= _computed_by_dask(others, options)
        published, blocks = job.compute(**options)
        values |= dict(zip(jobs, published, strict=True))
    else:
        values |= _computed_by_dask(others, options)
        blocks = engine.compute(list(sources.values()), **options) if sources else []
    values |= {number: block[()] for number, block in zip(sources, blocks, strict=True)}
    return tuple(_replaced(item, lambda x: values.get(id(x), x), traverse) for item in listed)


def _computed_by_dask(collections: dict[int, Any], options: dict[str, Any]) -> dict[int, Any]:
    # Dask returns results grouped by their optimizers, whatever the order of its arguments.
    order = sorted(
        collections, key=lambda n: repr(getattr(collections[n], "__dask_optimize__", ""))
    )
    return dict(zip(order, dask.compute(*map(collections.get, order), **options), strict=True))


def _replaced(thing: Any, replace: Callable[[Any], Any], traverse: bool = True) -> Any:
    """A copy of some nested containers, with `replace` applied to all else that they hold."""
    kind = list if isinstance(thing, Iterator) else type(thing)
    if not traverse or isinstance(thing, Collection):
        return replace(thing)
    if kind in (list, tuple, set):
        return kind(_replaced(item, replace) for item in thing)
    if kind in (dict, OrderedDict):
        return kind((key, _replaced(item, replace)) for key, item in thing.items())
    if isinstance(thing, tuple) and hasattr(thing, "_fields"):
        return kind(*(_replaced(item, replace) for item in thing))
    if dataclasses.is_dataclass(kind) and not dask.is_dask_collection(thing):
        given = {field.name: getattr(thing, field.name) for field in dataclasses.fields(kind)}
        changed = {name: _replaced(item, replace) for name, item in given.items()}
        if any(changed[name] is not given[name] for name in given):
            thing = copy.copy(thing)
            for name, item in changed.items():
                object.__setattr__(thing, name, item)  # which a frozen one allows too
        return thing
    return replace(thing)
