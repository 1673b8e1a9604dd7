"""Getting the values of labelled data: as NumPy's, as Dask's, or as one of Dask's collections."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import dask.array as da
import numpy as np
from dask.base import DaskMethodsMixin
from numpy.typing import NDArray

from daskproc import engine
from daskproc.data.coercion import labelled
from daskproc.data.labelled import Labelled
from daskproc.errors import ArgumentError
from daskproc.settings import resources
from daskproc.settings.schedulers import local_workers
from daskproc.sources import DaskInput, ancestry


class Collection(Labelled, DaskMethodsMixin):
    __dask_optimize__ = staticmethod(da.Array.__dask_optimize__)
    __dask_scheduler__ = staticmethod(da.Array.__dask_scheduler__)

    @property
    def array(self) -> da.Array:
        """The data as a Dask array, whose chunks are masked if the data is."""
        if isinstance(self._source, DaskInput) and self._mask_source is None:
            return self._source.array.copy()
        # Dask asks for the graph and for its keys in separate calls, and both must come from one
        # plan.
        available, planned = resources(), vars(self).get("_planned")
        if planned is None or planned[0] != available:
            planned = vars(self)["_planned"] = available, _planned_together([self])[0]
        return planned[1].copy()

    def compute(self, **options: Any) -> Any:
        """Read all of the data into memory.

        Parameters
        ----------
        **options : object
            The options of `dask.compute`, such as `scheduler` or `num_workers`.

        Returns
        -------
        numpy.ndarray or number
            The values: a masked array if the data has a mask, and a number if it has no axes.

        Examples
        --------
        >>> (dp.from_array([1, 2]) * 10).compute()
        array([10, 20])
        """
        return engine.compute([self._masked.joined()], **options)[0][()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """Compute a plain array. It cannot have a mask, so masked elements become NaN."""
        (values,) = engine.compute([self._masked.joined()])
        if np.ma.is_masked(values):
            if np.dtype(dtype or self.dtype).kind not in "fc":
                raise ArgumentError(
                    f"a plain {self.dtype} array cannot show what is masked; use compute() for a "
                    "masked array, or filled(value)"
                )
            values = np.ma.filled(values.astype(dtype or self.dtype), np.nan)
        return np.asarray(values, dtype)

    @property
    def _mask(self) -> Any:
        """Where `numpy.ma` looks for a mask. Its functions and operators compute their operands."""
        return engine.compute([self._mask_source])[0] if self._mask_source else np.ma.nomask

    def __float__(self) -> float:
        return float(self.compute())

    def __int__(self) -> int:
        return int(self.compute())

    def __getstate__(self) -> dict[str, Any]:
        # Pickling the sources first, inputs before results, keeps the recursion shallow however
        # long the chain of steps is.
        sources = sorted(ancestry(filter(None, self._masked)), key=lambda source: source.depth)
        return {"_in_order": sources} | {k: v for k, v in vars(self).items() if k != "_planned"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({key: value for key, value in state.items() if key != "_in_order"})

    def __dask_graph__(self) -> Any:
        return self.array.__dask_graph__()

    def __dask_layers__(self) -> Any:
        return self.array.__dask_layers__()

    def __dask_keys__(self) -> Any:
        return self.array.__dask_keys__()

    def __dask_tokenize__(self) -> Any:
        return self._source.key, self._mask_source and self._mask_source.key, self.dims

    def __dask_postcompute__(self) -> Any:
        return self.array.__dask_postcompute__()

    def __dask_postpersist__(self) -> tuple[Callable[..., Self], tuple[Any, ...]]:
        return self._rebuilt, self.array.__dask_postpersist__()

    def _rebuilt(self, graph: Any, rebuild: Any, arguments: Any, **options: Any) -> Self:
        return self._with(labelled(rebuild(graph, *arguments, **options))._masked)


def as_dask_arrays(results: Sequence[Collection]) -> list[da.Array]:
    """A Dask array for each. They share one plan, so computing them together repeats no work."""
    return _planned_together(results) if len(results) > 1 else [results[0].array]


def computed_here(results: Sequence[Labelled]) -> list[Any]:
    """The values of each, from one job on this machine's threads."""
    sources = [result._masked.joined() for result in results]
    blocks = engine.compute(sources, scheduler="threads", num_workers=local_workers())
    return [block[()] for block in blocks]


def _planned_together(results: Sequence[Labelled]) -> list[da.Array]:
    targets = [engine.in_best_chunks(result._masked.joined()) for result in results]
    job = engine.plan(targets, resources(), is_open=True)
    return engine.to_dask(job, [result._mask_source is not None for result in results])
