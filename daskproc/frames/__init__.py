"""`Frames`: data seen through one pattern."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskproc import pictures
from daskproc.display import Displayed, Summary, printable
from daskproc.errors import OutOfRangeError
from daskproc.frames.labelling import labelled
from daskproc.mapping.inputs import Input
from daskproc.mapping.padding import Padding
from daskproc.mapping.request import Request, for_each_output, map_sources
from daskproc.mapping.rows import are_consecutive, as_rows, consecutive_chunks
from daskproc.patterns import AxisName, FrameAxes, whole_number
from daskproc.percentiles.api import percentile
from daskproc.plan import Batching, Plan

if TYPE_CHECKING:
    from daskproc.data import Data


@dataclass(frozen=True, eq=False, repr=False)
class Frames(Displayed):
    """The frames of `data`, in the chunks that `plan` describes. Make it with `Data.frames`."""

    data: Data
    _axes: FrameAxes
    _batching: Batching
    plan: Plan

    @cached_property
    def array(self) -> da.Array:
        """The data in its own axis order, in chunks of whole frames, or of tiles if split."""
        return self.data._source.to_dask(self.plan.chunks)

    def __len__(self) -> int:
        return self.plan.frames

    def __getitem__(self, number: int) -> NDArray[Any]:
        """Read one frame."""
        if not -len(self) <= whole_number(number, "a frame's number") < len(self):
            raise OutOfRangeError(f"frame {number} is outside the {len(self)} frames")
        place = np.unravel_index(operator.index(number) % len(self), self._slice_lengths)
        index = dict(zip(self._axes.slices, place, strict=True))
        return self.data[tuple(index.get(a, slice(None)) for a in range(self.data.ndim))].compute()

    def map(
        self,
        fn: Callable[..., Any],
        /,
        *others: Any,
        halo: int | Mapping[AxisName, int | tuple[int, int]] | None = None,
        pad_mode: str = "edge",
        pad_value: Any = 0,
        dtype: Any = None,
        shape: Any = None,
        dims: Any = None,
        fixed_length: bool = False,
        frame_numbers: bool = False,
        sweep: Mapping[str, Iterable[Any]] | None = None,
        temporaries: float = 3,
        **keywords: Any,
    ) -> Any:
        """Apply `fn(batch, *others, **keywords)` lazily. Give `Data`, or a tuple if `fn` does.

        A batch has the shape (n, *core), or is one bare frame for `max_frames="single"`. It is a
        copy, so `fn` may change it. `fn` returns one result for each frame.

        others: `Frames` go in step with these. Anything else is passed whole to every call.
        halo: a width for all core axes, or a dict from axes to a width or (before, after). `fn`
            may return its result with the halo or without.
        pad_mode, pad_value: as `numpy.pad` has them, for a halo beyond the ends of the data.
        dtype, shape, dims: of the result for one frame; a tuple of each for several results.
            Unless dtype and shape are both given, `fn` is called at once on made-up frames.
        fixed_length: fill short batches up to full length, and drop the results for the fill.
        frame_numbers: also pass `frame_numbers=`, the number of each frame of the batch.
        sweep: a dict from keywords to lists of values. Each adds an axis `<keyword>_params`.
        temporaries: how many float64 arrays the size of its batch `fn` holds at once.
        """
        arguments = tuple(a._input() if isinstance(a, Frames) else a for a in (self, *others))
        request = Request(
            function=fn,
            arguments=arguments,
            keywords=keywords,
            halo=halo,
            padding=Padding(pad_mode, pad_value),
            dtype=dtype,
            shape=shape,
            fixed_length=fixed_length,
            frame_numbers=frame_numbers,
            sweep={} if sweep is None else sweep,
            temporaries=temporaries,
        )
        sources, is_tuple = map_sources(request)
        names = for_each_output(dims, len(sources), is_tuple, "dims")
        pairs = zip(sources, names, strict=True)
        results = tuple(labelled(self.data, self._axes, *pair) for pair in pairs)
        return results if is_tuple else results[0]

    def percentile(self, q: ArrayLike, *, method: str = "linear", backend: str = "auto") -> Any:
        """The percentiles of each frame: a lazy array of shape (len(q), *slice lengths)."""
        array = self.data if self._batching.tiles else self.array
        return percentile(array, q, self._axes.core, method=method, backend=backend)

    def plot(self, number: int | None = None, *, contrast: tuple[float, float] = (1, 99)) -> Any:
        """A matplotlib figure of one frame, by default the middle one, shaded between the
        percentiles `contrast`."""
        number = len(self) // 2 if number is None else number
        frame = self[number]
        title = f"{self.data.name or ''} frame {number % len(self)} of {len(self)}".strip()
        return pictures.plot_frame(frame, self._dims(self._axes.core), title, contrast=contrast)

    def __repr__(self) -> str:
        frame = f"({self._sizes(self._axes.core)}) {self.data.dtype}"
        return printable(f"<Frames: {len(self)} of {frame}>")

    def _summary(self) -> Summary:
        rows = {
            "frame": f"{self._sizes(self._axes.core)} ({self.data.dtype})",
            "sliced along": self._sizes(self._axes.slices) or "nothing",
        }
        return Summary(f"{len(self)} frames", {**rows, **self.plan._summary().rows})

    def _dims(self, axes: Sequence[int]) -> tuple[str, ...]:
        return tuple(self.data.dims[axis] for axis in axes)

    def _sizes(self, axes: Sequence[int]) -> str:
        return ", ".join(f"{self.data.dims[axis]}: {self.data.shape[axis]}" for axis in axes)

    def _input(self) -> Input:
        return Input(self.data._source, self.data.dims, self._axes, self._batching)

    @property
    def _slice_lengths(self) -> tuple[int, ...]:
        return tuple(self.data.shape[axis] for axis in self._axes.slices)

    def _rows(self) -> da.Array:
        """The frames in order along a first axis: shape (frames, *core)."""
        if are_consecutive(self.plan.chunks, self._axes):
            return as_rows(self.array, self._axes)
        source = self.data._source
        return as_rows(source.to_dask(consecutive_chunks(source.layout, self._axes)), self._axes)

    def _row_coords(self) -> dict[str, NDArray[Any]]:
        """The value at each frame of every coordinate that runs along a slice axis."""
        places = np.indices(self._slice_lengths, sparse=True)
        by_dim = dict(zip(self._dims(self._axes.slices), places, strict=True))
        return {
            name: np.broadcast_to(coord.values[by_dim[coord.dim]], self._slice_lengths).ravel()
            for name, coord in self.data._coords.items()
            if coord.dim in by_dim
        }
