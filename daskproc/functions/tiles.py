"""Applying a trained model to an array of any size, one tile at a time."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskproc.data import Data, as_data
from daskproc.data.mapping import map_frames
from daskproc.data.reducing import unused_names
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.ops.masks import Masked
from daskproc.ops.tiling import Blended, Tiles, Tiling
from daskproc.patterns import AxisName, Pattern, by_axis, whole_number
from daskproc.sources import Source, arrange, compact, stretch
from daskproc.steps import ArrayT, step

Lengths = int | Sequence[int] | Mapping[AxisName, int]

_LONGEST_TILE = 1 << 16


@step(array="data")
def map_tiles(
    model: Callable[..., ArrayLike],
    data: ArrayT,
    tile: Lengths = 128,
    overlap: Lengths = 16,
    *,
    temporaries: float = 3,
) -> ArrayT:
    """Call a model on overlapping tiles of one shape, lazily, and blend its results.

    The last tile along an axis is moved inwards to end where the axis does, and an axis that is
    shorter than a tile is mirrored. Where two tiles overlap, the quarter nearest to the edge of
    each is not used, and the middle half fades from one to the other. Results that are integers or
    booleans, such as labels, are not blended. Each comes from the tile in which it lies furthest
    from an edge.

    Parameters
    ----------
    model : callable or torch.nn.Module
        A function gets one bare tile, and returns an array of that shape, or with a first or a last
        axis of channels. A PyTorch module is copied and put in evaluation mode. It gets a tensor of
        shape `(1, 1, *tile)`, of its own dtype and on its own device.
    data : Data or array
        The array to apply the model to. The model gets 0 in place of masked elements, and they
        stay masked in the result.
    tile : int, list or dict, default 128
        The length of a tile, in elements: one for all axes, a list for the last few, or a dict for
        named ones. The model does not see the other axes, and is called for each position on them.
    overlap : int, list or dict, default 16
        How many elements neighbouring tiles share at least, along each of the tile's axes.
    temporaries : float, default 3
        How many tiles' worth of float64 memory the model holds at once. The plan needs this to
        stay within the memory budget.

    Returns
    -------
    Data or array
        The blended results, in the model's dtype and in the kind of array that `data` is. If the
        model adds a first or a last axis, so does the result, and calls it "channel". If a PyTorch
        module gives only one channel, no axis is added.

    Other Parameters
    ----------------
    sweep

    Examples
    --------
    >>> def both_signs(tile):
    ...     return np.stack([tile, -tile])
    >>> result = dp.map_tiles(both_signs, np.ones((50, 70)), tile=32, overlap=8)
    >>> result.shape, round(float(result[1].mean()), 6)
    ((2, 50, 70), -1.0)
    """
    return _mapped(model, as_data(data), tile, overlap, temporaries)


def _mapped(
    model: Callable[..., Any], data: Data, tile: Lengths, overlap: Lengths, temporaries: float
) -> Any:
    if not callable(model):
        raise ArgumentTypeError(f"map_tiles takes a model first, not a {type(model).__name__}")
    if not (data.size and data.ndim):
        raise ArgumentError(f"data of the shape {data.shape} has no tiles")
    tilings = _tilings(data, tile, overlap)
    shape = tuple(tiling.length for tiling in tilings.values())
    tiles = Tiles(data._masked.filled(0), tilings)
    torch = sys.modules.get("torch")
    if torch and isinstance(model, torch.nn.Module):
        model = _Network(copy.deepcopy(model).eval())
    names = tuple(f"axis_{axis}" for axis in range(tiles.ndim))
    pattern = Pattern(names[data.ndim :])
    mapped = map_frames(Data(tiles, names), model, None, pattern, temporaries=temporaries)
    if isinstance(mapped, tuple) or mapped._mask_source is not None:
        raise ArgumentTypeError("the model must return one array without a mask")
    results: Source = mapped._source
    found = results.shape[data.ndim :]
    if found == shape:
        return _labelled(data, Blended(results, tilings), None)
    if shape not in (found[1:], found[:-1]):
        raise ArgumentError(
            f"the model made {found} of a tile of {shape}; it must keep that shape, and may add a "
            "first or a last axis of channels"
        )
    is_first = found[1:] == shape
    if not is_first:
        last = results.ndim - 1
        results = arrange(results, [*range(data.ndim), last, *range(data.ndim, last)])
    return _labelled(data, Blended(results, tilings), 0 if is_first else data.ndim)


def _tilings(data: Data, tile: Lengths, overlap: Lengths) -> dict[int, Tiling]:
    lengths = _by_axis(data, tile, list(range(data.ndim)), "tile")
    overlaps = _by_axis(data, overlap, sorted(lengths), "overlap")
    if not lengths or not overlaps.keys() <= lengths.keys():
        raise ArgumentError(f"the tile {tile} must have an axis, and all of the overlap {overlap}")
    tilings = {}
    for axis in sorted(lengths):
        length = whole_number(lengths[axis], "the length of a tile", 1)
        shared = whole_number(overlaps.get(axis, 0), "overlap", 0)
        if length == 1 or length >= data.shape[axis]:
            shared = 0
        if shared >= length or length > _LONGEST_TILE:
            raise ArgumentError(
                f"along {data.dims[axis]!r} a tile has the length {length} and the overlap "
                f"{shared}; it must be longer than its overlap, and at most {_LONGEST_TILE}"
            )
        tilings[axis] = Tiling(data.shape[axis], length, shared)
    return tilings


def _by_axis(data: Data, given: Any, axes: list[int], argument: str) -> dict[int, Any]:
    """One value is for all of the `axes`, and a list is for the last of them."""
    if isinstance(given, Mapping):
        return by_axis(given, data.dims, argument)
    if not isinstance(given, Sequence):
        return dict.fromkeys(axes, given)
    if len(given) > len(axes):
        raise ArgumentError(f"{argument} has {len(given)} lengths, but there are {len(axes)} axes")
    return dict(zip(axes[len(axes) - len(given) :], given, strict=True))


def _labelled(data: Data, blended: Source, channels_at: int | None) -> Data:
    """`blended` has any channels last. They go to the axis `channels_at`."""
    attrs = data._unitless_attrs()
    if channels_at is None:
        return data._with(Masked(blended, data._mask_source), attrs=attrs)
    dims, order = list(data.dims), list(range(data.ndim))
    dims.insert(channels_at, unused_names("channel", data, 1)[0])
    order.insert(channels_at, data.ndim)
    values, mask = arrange(blended, order), data._mask_source
    if mask is not None:
        mask = arrange(compact(mask), [axis if axis < data.ndim else None for axis in order])
        mask = stretch(mask, values.shape)
    return data._with(Masked(values, mask), dims=tuple(dims), attrs=attrs)


@dataclass(frozen=True)
class _Network:
    """A PyTorch module as a function of one bare tile."""

    module: Any

    def __call__(self, tile: NDArray[Any]) -> NDArray[Any]:
        import torch  # type: ignore[import-not-found]

        weights = next(self.module.parameters(), torch.empty(0))
        batch = torch.from_numpy(np.array(tile, np.float32 if tile.itemsize < 8 else np.float64))
        with torch.inference_mode():
            result = self.module(batch.to(weights)[None, None])[0]
        if result.dtype == torch.bfloat16:  # which NumPy lacks
            result = result.float()
        has_one_channel = result.ndim > tile.ndim and len(result) == 1
        return (result[0] if has_one_channel else result).cpu().numpy()
