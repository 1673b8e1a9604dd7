"""`Frames`: data seen through one pattern."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from daskproc import engine, pictures
from daskproc.arrays import HoldsData
from daskproc.chunking import Batching, Plan, choose_chunks
from daskproc.data import choosing
from daskproc.data.collection import Collection
from daskproc.data.mapping import map_step
from daskproc.display import Displayed, Summary, printable
from daskproc.docstrings import documented
from daskproc.errors import OutOfRangeError
from daskproc.functions import percentiles
from daskproc.ops.mapping.inputs import Input
from daskproc.patterns import AxisName, FrameAxes, Pattern, whole_number
from daskproc.settings import Resources, resources
from daskproc.sources import select
from daskproc.steps import step_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

D = TypeVar("D", bound=Collection)


@dataclass(frozen=True, eq=False, repr=False)
class Frames(HoldsData, Displayed, Generic[D]):
    """A sequence of the frames of some data, such as its projections.

    Make one with `Data.frames`. ``len(frames)`` counts the frames, and ``frames[i]`` reads one as a
    NumPy array. `save`, `write_records`, `stats` and `explore` accept `Frames` too.

    Attributes
    ----------
    data : Data
        The array that the frames belong to.
    """

    data: D
    _axes: FrameAxes
    _batching: Batching
    _resources: Resources
    _is_frames = True

    @classmethod
    def _of(cls, data: D, axes: FrameAxes, batching: Batching) -> Frames[D]:
        """Make frames, or raise if one cannot fit the budget.

        Earlier steps are planned only on demand.
        """
        frames = cls(data, axes, batching, resources())
        choosing.warn_if_uneven(frames._chunking(frames._resources), batching, data.dtype.itemsize)
        return frames

    @cached_property
    def plan(self) -> Plan:
        """The `Plan` for reading these frames, which covers all the steps that come before them."""
        job = self._planned(is_open=False)
        plan = replace(
            self._chunking(job.resources),
            workers=job.resources.slots,
            idle_threads=job.resources.idle_threads,
            peak_bytes=job.peak_bytes,
            scratch_bytes=job.scratch_bytes,
            route=job.route,
        )
        choosing.warn_if_over_budget(plan)
        return plan

    @cached_property
    def array(self) -> da.Array:
        """The data as a Dask array whose chunks hold whole frames, or tiles if they are split."""
        return engine.to_dask(self._planned(is_open=True), [self.data._mask_source is not None])[0]

    def __len__(self) -> int:
        return math.prod(self._slice_lengths)

    def __getitem__(self, number: int) -> NDArray[Any]:
        """Read one frame."""
        if not -len(self) <= whole_number(number, "a frame's number") < len(self):
            raise OutOfRangeError(f"frame {number} is outside the {len(self)} frames")
        place = np.unravel_index(operator.index(number) % len(self), self._slice_lengths)
        index = dict(zip(self._axes.slices, map(int, place), strict=True))
        picks = [index.get(axis, range(size)) for axis, size in enumerate(self.data.shape)]
        frame = self.data._masked.each(select, picks).joined()
        return engine.compute([frame], is_one_frame=True)[0]

    @documented
    def map(
        self,
        fn: Callable[..., Any],
        /,
        *others: Any,
        halo: int | Mapping[AxisName, int | tuple[int, int]] | None = None,
        pad_mode: str = "edge",
        pad_value: complex = 0,
        dtype: DTypeLike | Sequence[DTypeLike] | None = None,
        shape: Sequence[int] | Sequence[Sequence[int]] | None = None,
        dims: Sequence[str] | Sequence[Sequence[str]] | None = None,
        fixed_length: bool = False,
        frame_numbers: bool = False,
        pass_mask: str | None = None,
        sweep: Mapping[str, Iterable[Any]] | None = None,
        temporaries: float = 3,
        **keywords: Any,
    ) -> Any:
        """Apply a function to the frames, lazily.

        The function gets a batch with the shape ``(n, *core)``, or one bare frame if `max_frames`
        is "single". This is a copy, which it may change, and a masked array if the data has a mask.
        It returns one result for each frame, of any shape and dtype, or a tuple of such results.

        Parameters
        ----------
        fn : callable
            It is called as ``fn(batch, *others, **keywords)``.
        *others : object
            Further arguments. Other `Frames` are stepped through together with these. Anything else
            is passed whole to every call.
        halo : int or dict, optional
            A margin of neighbours, in elements, that `fn` gets around its frames: one width for all
            core axes, or a dict from axes to a width or a pair (before, after). `fn` may return its
            result with the whole halo, or with none of it.
        pad_mode : str, default "edge"
            How the halo is filled beyond the ends of the data: a mode of `numpy.pad`.
        pad_value : number, default 0
            The value beyond the ends if `pad_mode` is "constant".
        dtype : dtype or tuple of dtype, optional
            The type of the result, or of each of several. Unless both `dtype` and `shape` are
            given, `fn` is called at once on made-up frames to find them.
        shape : tuple of int, optional
            The shape of the result for one frame, or a tuple of shapes for several results.
        dims : sequence of str, optional
            The names of the axes of the result for one frame, or a tuple of such sequences. By
            default, a result with as many axes as a frame takes the names of the core axes.
        fixed_length : bool, default False
            Fill short batches up to the full length, and drop the results for what was added.
        frame_numbers : bool, default False
            Also pass the keyword `frame_numbers`, with the number of each frame in the batch.
        pass_mask : str, optional
            Pass the mask under this keyword, and plain values that are 0 where they are masked.
        sweep
        temporaries : float, default 3
            How many float64 arrays of the size of its batch `fn` holds at once. The plan needs this
            to stay within the memory budget.
        **keywords : object
            Further keywords for `fn`. They are treated as `others` are.

        Returns
        -------
        Data or tuple of Data
            The lazy results for all frames. It is a tuple if `fn` returns one.

        Examples
        --------
        >>> stack = dp.from_array(np.arange(12).reshape(3, 2, 2))
        >>> stack.frames("projection").map(lambda batch: batch.sum(axis=(1, 2))).compute()
        array([ 6, 22, 38])
        """
        batching, axes = self._batching, self._axes
        split = dict(zip(self._dims(list(batching.tiles)), batching.tiles.values(), strict=True))
        is_in_c_order = list(axes.slices) == sorted(axes.slices)
        core, slices = self._dims(axes.core), self._dims(axes.slices[::-1])
        options = {
            "others": others,
            "limit": batching.limit,
            "split": split or None,
            "halo": halo,
            "pad_mode": pad_mode,
            "pad_value": pad_value,
            "dtype": dtype,
            "shape": shape,
            "dims": dims,
            "fixed_length": fixed_length,
            "frame_numbers": frame_numbers,
            "pass_mask": pass_mask,
            "sweep": sweep,
            "temporaries": temporaries,
        }
        return map_step(
            self.data,  # type: ignore[arg-type]
            fn,
            keywords,
            core if is_in_c_order else Pattern(core, slices),
            "single" if batching.is_single else batching.size or "multiple",
            **step_of(map_step).without_defaults(options),
        )

    @documented
    def percentile(self, q: ArrayLike, *, method: str = "linear", backend: str = "auto") -> D:
        """Compute exact percentiles of each frame.

        Parameters
        ----------
        q : float or array_like of float
            The percentiles to compute, from 0 to 100.
        method
        backend

        Returns
        -------
        Data
            The lazy results, along the slice axes. A sequence of `q` adds a first axis. Masked
            elements are left out, and NaN makes a result NaN.

        Examples
        --------
        >>> stack = dp.from_array(np.arange(12).reshape(3, 2, 2))
        >>> stack.frames("projection").percentile(50).compute()
        array([1.5, 5.5, 9.5])
        """
        return percentiles.percentile(
            self.data, q, self._dims(self._axes.core), method=method, backend=backend
        )

    def plot(
        self,
        number: int | None = None,
        *,
        contrast: tuple[float, float] = (1, 99),
        log: bool = False,
    ) -> Figure:
        """Draw one frame as an image, or as a line if it has one axis.

        An image has the proportions of its coordinates, or says that it is stretched. Masked
        elements, NaN and infinity have colours of their own.

        Parameters
        ----------
        number : int, optional
            The frame to draw. By default, the middle one.
        contrast : (float, float), default (1, 99)
            The percentiles of the frame, from 0 to 100, that are drawn black and white.
        log : bool, default False
            Use a logarithmic scale.

        Returns
        -------
        matplotlib.figure.Figure
            It shows itself in a notebook, needs no screen, and is saved with its `savefig`.

        Examples
        --------
        >>> frames = dp.from_array(np.ones((3, 4, 5))).frames("projection")
        >>> frames.plot().get_suptitle()
        'frame 1 of 3'
        """
        number = len(self) // 2 if number is None else number
        frame = self[number]
        title = f"{self.data.name or ''} frame {number % len(self)} of {len(self)}".strip()
        rulers = [self.data._ruler(dim) for dim in self._dims(self._axes.core)]
        return pictures.plot_frame(frame, rulers, title, contrast=contrast, log=log)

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

    def _as_data(self) -> D:
        return self.data

    def _as_input(self) -> Input:
        data = self.data
        return Input(data._source, data.dims, self._axes, self._batching, data._mask_source)

    def _chunking(self, available: Resources) -> Plan:
        layout, axes = self.data._source.layout, self._axes
        return choose_chunks(layout, axes.core, available, axes.slices, self._batching)

    def _planned(self, is_open: bool) -> engine.JobPlan:
        source = self.data._masked.joined()

        def grid(available: Resources) -> engine.Grid:
            return engine.Grid.of(source, self._chunking(available).chunks)

        return engine.plan([engine.Target("the frames", grid)], self._resources, is_open)

    @property
    def _slice_lengths(self) -> tuple[int, ...]:
        return tuple(self.data.shape[axis] for axis in self._axes.slices)
