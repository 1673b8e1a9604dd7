"""The step `map`: a user's function, applied to the frames of some data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import dask.array as da

from daskproc.arrays import HoldsData, is_lazy, is_xarray
from daskproc.data import choosing
from daskproc.data.coercion import labelled
from daskproc.data.labelled import Labelled
from daskproc.data.labelling import result_of_map
from daskproc.errors import ArgumentTypeError
from daskproc.ops.mapping.arguments import Arguments, Whole, for_each_output, map_sources
from daskproc.ops.mapping.inputs import Input
from daskproc.ops.mapping.padding import Padding
from daskproc.ops.mapping.places import replaced_leaves
from daskproc.patterns import AxisName, Pattern
from daskproc.steps import step

if TYPE_CHECKING:
    from daskproc.data import Data


def map_frames(
    data: Data,
    function: Callable[..., Any],
    with_: Mapping[str, Any] | None = None,
    pattern: str | Pattern | Sequence[AxisName] | None = None,
    max_frames: str | int = "single",
    *,
    others: Sequence[Any] = (),
    limit: int | None = None,
    split: Mapping[AxisName, int] | None = None,
    halo: int | Mapping[AxisName, int | tuple[int, int]] | None = None,
    pad_mode: str = "edge",
    pad_value: Any = 0,
    dtype: Any = None,
    shape: Any = None,
    dims: Any = None,
    fixed_length: bool = False,
    frame_numbers: bool = False,
    pass_mask: str | None = None,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    temporaries: float = 3,
) -> Any:
    """Call `function` on each frame of `pattern`, by default the last two axes.

    It gets the `others` after the frame, and the keywords under `with`. The remaining arguments are
    those of `Data.frames` and of `Frames.map`.
    """
    if pattern is None or isinstance(pattern, list | tuple):
        pattern = Pattern(range(data.ndim)[-2:] if pattern is None else pattern)
    if not isinstance(with_ or {}, Mapping):
        raise ArgumentTypeError(f"with holds the function's keywords and values, not {with_!r}")
    axes = choosing.chosen_axes(data.dims, data._patterns, pattern, None, None)
    batching = choosing.chosen_batching(max_frames, limit, split, axes, data.dims)
    leader = Input(data._source, data.dims, axes, batching, data._mask_source)
    given = Arguments(
        function=function,
        arguments=(leader, *(_argument(value, data) for value in others)),
        keywords={name: _argument(value, data) for name, value in (with_ or {}).items()},
        halo=halo,
        padding=Padding(pad_mode, pad_value),
        dtype=dtype,
        shape=shape,
        fixed_length=fixed_length,
        frame_numbers=frame_numbers,
        pass_mask=pass_mask,
        sweep=sweep,
        temporaries=temporaries,
    )
    made, is_tuple = map_sources(given)
    names = for_each_output(dims, len(made), is_tuple, "dims")
    results = tuple(
        result_of_map(data, axes, source, mask, name)
        for (source, mask), name in zip(made, names, strict=True)
    )
    return results if is_tuple else results[0]


map_step = step(name="map")(map_frames)


def _argument(value: Any, data: Labelled) -> Any:
    """An argument, with an `Input` in the place of `Frames`, and a `Whole` in that of any other
    lazy array, also inside lists and dicts."""
    if isinstance(value, HoldsData) and value._is_frames:
        return value._as_input()  # type: ignore[attr-defined]

    def whole(item: Any) -> Any:
        if not (item.chunks if is_xarray(item) else is_lazy(item)):
            return item
        is_alike = isinstance(item, Labelled) and item.shape == data.shape
        if is_alike or not isinstance(item, Labelled | da.Array):
            raise ArgumentTypeError(
                f"map cannot tell how to pass this {type(item).__name__}: give its "
                ".frames(pattern) to go through it in step, or a Dask array (.array) to pass all "
                "of it to each call"
            )
        return Whole(tuple(filter(None, labelled(item)._masked)))

    return replaced_leaves(value, whole)
