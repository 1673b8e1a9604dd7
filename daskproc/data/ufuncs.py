"""NumPy's ufuncs, and so the operators, as steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from daskproc.data import arithmetic
from daskproc.steps import step

if TYPE_CHECKING:
    from daskproc.data import Data

# Among the operands, this word stands for the step's own data.
_INPUT = "input"


def call(ufunc: np.ufunc, data: Data, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """`ufunc(*inputs, **options)`, where `data` is one of the inputs."""
    operands = [_INPUT if item is data else item for item in inputs]
    if ufunc in _STEPS and options.keys() <= {"dtype"}:
        return _STEPS[ufunc](data, operands, **options)
    return _ufunc(data, ufunc, operands, options)


@step(name="ufunc")
def _ufunc(
    data: Data,
    function: Callable[..., Any],
    operands: Any = (),
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Any library's ufunc, such as `scipy.special.erf`, with the `options` that all ufuncs take."""
    return _combined(function, data, operands, options or {})


def _combined(ufunc: Any, data: Data, operands: Any, options: Mapping[str, Any]) -> Any:
    """Apply a ufunc. The data stands where the word "input" does, or else is the first operand."""
    given = list(operands) if isinstance(operands, list | tuple) else [operands]
    is_data = [isinstance(item, str) and item == _INPUT for item in given]
    placed = [data if here else item for item, here in zip(given, is_data, strict=True)]
    function = functools.partial(ufunc, **options) if options else ufunc
    # Only NumPy's own are known to keep units, and never to change.
    title = ufunc.__name__ if ufunc in _STEPS else "apply"
    return arithmetic.combine(data, function, placed if any(is_data) else [data, *placed], title)


def _as_step(ufunc: np.ufunc, name: str) -> Callable[..., Any]:
    def function(data: Data, operands: Any = (), dtype: DTypeLike | None = None) -> Any:
        return _combined(ufunc, data, operands, {} if dtype is None else {"dtype": dtype})

    function.__doc__ = (
        f'`np.{name}` of the data and any `operands`, among which "input" is the data.'
    )
    return step(name=name)(function)


NAMES = {
    name: value
    for name, value in vars(np).items()
    if isinstance(value, np.ufunc) and not value.signature and not name.startswith("_")
}
_BY_NAME = {name: _as_step(ufunc, name) for name, ufunc in NAMES.items()}
_STEPS = {ufunc: _BY_NAME[ufunc.__name__] for ufunc in NAMES.values()}
