"""NumPy's functions on `Data`. Each is lazy or is refused: none loads all of the data unasked."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from daskproc.data import Data, arithmetic, as_data, concat, reducing, renamed
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.functions import percentiles
from daskproc.patterns import axes_of, whole_number
from daskproc.steps import step


def call(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """What `Data.__array_function__` does."""
    if (lazy := _LAZY.get(function)) is None:
        raise ArgumentTypeError(
            f"np.{function.__name__} is not lazy, and would load all of the data; if that fits in "
            "memory, give it data.compute(), or else use frames(pattern).map or data.array"
        )
    try:
        return lazy(*arguments, **keywords)
    except TypeError as error:
        if isinstance(error, ArgumentTypeError):
            raise
        raise ArgumentTypeError(
            f"np.{function.__name__} is not lazy with these arguments: {error}"
        ) from error


@step(name="choose")
def _choose(data: Data, operands: Sequence[Any]) -> Data:
    """`np.where` of three `operands`, among which "input" is the data."""
    placed = [data if isinstance(item, str) and item == "input" else item for item in operands]
    return arithmetic.choose(data, *placed)


def _where(condition: Any, x: Any, y: Any) -> Data:
    data = next(item for item in (x, y, condition) if isinstance(item, Data))
    return _choose(data, ["input" if item is data else item for item in (condition, x, y)])


@step(name="round")
def _round(a: Data, decimals: int = 0) -> Data:
    """`np.round`."""
    return arithmetic.combine(a, np.round, [a, whole_number(decimals, "decimals")], "round")


@step(name="nan_to_num")
def _nan_to_num(
    x: Data, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Data:
    """`np.nan_to_num`. The data itself never changes, whatever `copy` is."""
    function = functools.partial(np.nan_to_num, nan=nan, posinf=posinf, neginf=neginf)
    return arithmetic.combine(x, function, [x], "nan_to_num")


@step(name="difference")
def _diff(a: Data, n: int = 1, axis: int | str = -1) -> Data:
    """`np.diff`. As in xarray, each difference has the coordinates of its later element."""
    (number,) = axes_of(a, axis)
    before = (slice(None),) * number
    for _ in range(whole_number(n, "n", 0)):
        earlier = a[(*before, slice(-1))]
        along = [name for name, coord in a._coords.items() if a.dims[number] in coord.dims]
        subtract = np.not_equal if a.dtype == bool else np.subtract
        a = subtract(a[(*before, slice(1, None))], earlier.drop_vars(along))  # type: ignore[assignment]
    return a


def _method(name: str) -> Callable[..., Any]:
    return lambda a, *arguments, **keywords: getattr(as_data(a), name)(*arguments, **keywords)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, **limits: Any) -> Data:
    return as_data(a).clip(**{"min": a_min, "max": a_max, **limits})


def _transpose(a: Data, axes: Any = None) -> Data:
    return a.transpose(axes)


def _moveaxis(a: Data, source: Any, destination: Any) -> Data:
    moved = axes_of(a, source)
    order = [axis for axis in range(a.ndim) if axis not in moved]
    for place, axis in sorted(zip(axes_of(a, destination), moved, strict=True)):
        order.insert(place, axis)
    return a.transpose(order)


def _swapaxes(a: Data, axis1: Any, axis2: Any) -> Data:
    (one,), (other,) = axes_of(a, axis1), axes_of(a, axis2)
    return a.transpose([{one: other, other: one}.get(axis, axis) for axis in range(a.ndim)])


def _flip(m: Data, axis: Any = None) -> Data:
    axes = axes_of(m, axis)
    return m[tuple(slice(None, None, -1 if at in axes else 1) for at in range(m.ndim))]


def _squeeze(a: Data, axis: Any = None) -> Data:
    axes = [at for at in axes_of(a, axis) if a.shape[at] == 1 or axis is not None]
    if any(a.shape[at] != 1 for at in axes):
        raise ArgumentError(f"only axes of length 1 can be squeezed out of {a.shape}")
    return a[tuple(0 if at in axes else slice(None) for at in range(a.ndim))]


def _with_common_names(arrays: Sequence[Any]) -> list[Data]:
    """Plain arrays get the axis names of the first `Data` among them."""
    dims = next(item for item in arrays if isinstance(item, Data)).dims
    return [a if isinstance(a, Data) else renamed(as_data(a, copy=True), dims) for a in arrays]


def _concatenate(arrays: Sequence[Any], axis: int | str = 0) -> Data:
    if axis is None:
        raise TypeError("the arrays cannot be flattened")
    return concat(_with_common_names(arrays), axis)


def _stack(arrays: Sequence[Any], axis: int = 0) -> Data:
    parts = _with_common_names(arrays)
    (dim,) = reducing.unused_names("stack", parts[0], 1)
    return _moveaxis(concat(parts, dim), 0, axis)


def _count_nonzero(a: Data, axis: Any = None, *, keepdims: bool = False) -> Data:
    return (a != 0).sum(axis, keepdims=keepdims)


def _isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    data = a if isinstance(a, Data) else b
    function = functools.partial(np.isclose, rtol=rtol, atol=atol, equal_nan=equal_nan)
    return data.apply(functools.partial(_either_way, function, data is a), b if data is a else a)


def _either_way(function: Callable[..., Any], is_in_order: bool, one: Any, other: Any) -> Any:
    return function(one, other) if is_in_order else function(other, one)


def _by_position(a: Any) -> Any:
    """Values alone, as `np.asarray` has them. NumPy compares by position, whatever the labels."""
    return a._without_mask().array if isinstance(a, Data) else a


def _allclose(a: Any, b: Any, *tolerances: Any, **more: Any) -> bool:
    """This and the next must give an answer, so they read the data, but a chunk at a time."""
    return bool(np.allclose(_by_position(a), _by_position(b), *tolerances, **more))


def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    if np.shape(a1) != np.shape(a2):
        return False
    one, other = _by_position(a1), _by_position(a2)
    is_equal = one == other
    return bool((is_equal | ((one != one) & (other != other)) if equal_nan else is_equal).all())


def _of_stand_ins(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that needs only shapes and dtypes."""

    def stand_in(a: Any) -> Any:
        return np.broadcast_to(np.empty((), a.dtype), a.shape) if isinstance(a, Data) else a

    return lambda *arguments, **keywords: function(*map(stand_in, arguments), **keywords)


_METHODS = ("sum", "mean", "std", "min", "max", "argmin", "argmax", "any", "all")
_RANKS = ("percentile", "quantile", "median", "nanpercentile", "nanquantile", "nanmedian")
_OF_METADATA = (np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj)
_LAZY: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): _method(name) for name in _METHODS},
    # The methods leave NaN out in any case.
    **{getattr(np, f"nan{name}"): _method(name) for name in _METHODS[:-2]},
    **{getattr(np, name): getattr(percentiles, name) for name in _RANKS},
    **{function: _of_stand_ins(function) for function in _OF_METADATA},
    np.amin: _method("min"),
    np.amax: _method("max"),
    np.astype: _method("astype"),
    np.real: lambda val: val.real,
    np.imag: lambda val: val.imag,
    np.around: _round,
    np.round: _round,
    np.nan_to_num: _nan_to_num,
    np.clip: _clip,
    np.where: _where,
    np.diff: _diff,
    np.transpose: _transpose,
    np.moveaxis: _moveaxis,
    np.swapaxes: _swapaxes,
    np.flip: _flip,
    np.squeeze: _squeeze,
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.count_nonzero: _count_nonzero,
    np.isclose: _isclose,
    np.allclose: _allclose,
    np.array_equal: _array_equal,
}
