"""`step`, the decorator that makes a function a step."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import numpy as np

from daskproc import arrays
from daskproc.arrays import HoldsData, Stacks
from daskproc.docstrings import documented
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.patterns import Pattern, checked_sweep
from daskproc.plugins import is_built_in
from daskproc.steps import kinds
from daskproc.steps.recording import Recording
from daskproc.steps.registry import STEPS
from daskproc.steps.sweeping import SweptScans, swept

if TYPE_CHECKING:
    from daskproc.data import Data

F = TypeVar("F", bound=Callable[..., Any])

# Arguments of these types cannot make a result lazy or labelled.
_PLAIN = {int, float, str, bool, type(None), np.ndarray}


@overload
def step(function: F, /) -> F: ...
@overload
def step(
    *,
    pattern: str | Pattern | None = None,
    name: str | None = None,
    array: str | None = None,
    scan: Literal["whole", "each"] | None = None,
    reduces: bool = False,
    takes_numpy: bool = False,
    gives_number: bool = False,
    keywords: Sequence[str] = (),
    **map_options: Any,
) -> Callable[[F], F]: ...
def step(
    function: F | None = None,
    /,
    *,
    pattern: str | Pattern | None = None,
    name: str | None = None,
    array: str | None = None,
    scan: Literal["whole", "each"] | None = None,
    reduces: bool = False,
    takes_numpy: bool = False,
    gives_number: bool = False,
    keywords: Sequence[str] = (),
    **map_options: Any,
) -> Any:
    """Make a function a step: lazy, for any kind of array, and known to pipelines and histories.

    The step takes a NumPy, Dask or xarray array or `Data`, and gives back the same kind. Masks and
    labels follow, and the call is recorded in the result's history. Every step also accepts
    ``sweep={"argument": [values]}``, and one with an argument `axis` accepts `dim` for it.

    Parameters
    ----------
    function : callable
        Without a `pattern`, it gets `Data` and returns `Data`, or a tuple of them.
    pattern : str or Pattern, optional
        If given, the function gets one bare frame of this pattern, and returns its result for it.
    name : str, optional
        The step's name in pipelines. By default, the function's.
    array : str, optional
        The name of the parameter that takes the array. By default, the first.
    scan : {"whole", "each"}, optional
        The step takes a `tomo.Scan`. With "whole" the function gets the scan itself, and nothing
        else is accepted. With "each" it is called for the projections, the flats and the darks.
    reduces : bool, default False
        The step reduces along `axis`, so `Frames` without an `axis` are refused as ambiguous.
    takes_numpy : bool, default False
        The function also accepts a NumPy array, which it then gets as it is, to save the planning.
    gives_number : bool, default False
        A direct call computes the result, and returns it as a float. In a pipeline it stays lazy.
    keywords : sequence of str, default ()
        The names that its ``**options`` take, so that a pipeline is checked before it runs.
    **map_options : object
        With a `pattern`: `max_frames`, and the options of `Frames.map`, such as `halo` or `dtype`.

    Returns
    -------
    callable
        The step, with the function's name, signature and docstring.

    Examples
    --------
    >>> @dp.step(pattern="projection")
    ... def remove_offset(frame, *, margin=1):
    ...     return frame - frame[:margin].mean()
    >>> remove_offset(np.arange(8.0).reshape(2, 2, 2))[1]
    array([[-0.5,  0.5],
           [ 1.5,  2.5]])
    """
    options: dict[str, Any] = {
        "pattern": pattern,
        "name": name,
        "array": array,
        "scan": scan,
        "reduces": reduces,
        "takes_numpy": takes_numpy,
        "gives_number": gives_number,
        "keywords": keywords,
        **map_options,
    }
    if function is None:
        return functools.partial(step, **options)
    described = Step(function, **options)
    if is_built_in(function.__module__):
        documented(function)
    STEPS.add(described, function, described.name)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return described.call(arguments, keywords)

    call.step = described  # type: ignore[attr-defined]
    return call


def step_of(function: Callable[..., Any]) -> Step:
    """The description of a function that `step` has decorated."""
    return function.step  # type: ignore[attr-defined]


class Step:
    """One operation: its function, its parameters, and how it takes arrays. See `step`."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        pattern: str | Pattern | None = None,
        name: str | None = None,
        array: str | None = None,
        scan: str | None = None,
        reduces: bool = False,
        takes_numpy: bool = False,
        gives_number: bool = False,
        keywords: Sequence[str] = (),
        **map_options: Any,
    ) -> None:
        if not callable(function):
            raise ArgumentTypeError(
                f'step decorates a function, not {function!r}; write @dp.step(pattern="...")'
            )
        self.function, self.name = function, name or function.__name__
        self.pattern, self.map_options, self.scan = pattern, map_options, scan
        self.reduces, self.takes_numpy, self.gives_number = reduces, takes_numpy, gives_number
        self.keywords = keywords
        self.signature = inspect.signature(function)
        self.array = array or next(iter(self.signature.parameters), "")
        self._check_options()
        # All but the array's.
        self.parameters = {n: p for n, p in self.signature.parameters.items() if n != self.array}
        self.defaults = {
            name: p.default for name, p in self.parameters.items() if p.default is not p.empty
        }
        # The parameters that take a function, for which a pipeline has the function's name.
        self.functions = [
            name
            for name, parameter in self.parameters.items()
            if str(parameter.annotation)
            .rpartition("abc.")[2]
            .startswith(("Callable", "typing.Call"))
        ]

    @property
    def full_name(self) -> str:
        module = self.function.__module__
        return f"{'daskproc' if is_built_in(module) else module}.{self.name}"

    def __fingerprint__(self) -> Any:
        return self.function, self.pattern, self.map_options

    def without_defaults(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Those of some keywords that have another value than their default."""

        def is_default(name: str, value: Any) -> bool:
            return type(value) is type(self.defaults[name]) and value == self.defaults[name]

        return {name: value for name, value in keywords.items() if not is_default(name, value)}

    def call(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """What the decorated function does."""
        if "dim" in keywords and "axis" in self.parameters:
            if keywords.get("axis") is not None:
                raise ArgumentError("dim is another name for axis; give one of them")
            dim = keywords.pop("dim")
            keywords["axis"] = None if dim is ... else dim
        if self.takes_numpy and arguments and _are_in_memory(arguments, keywords):
            array = arrays.in_memory(arguments[0])
            result = self.function(array, *arguments[1:], **keywords)
            return kinds.given_back([result], array, [])[0] if _is_data(result) else result
        # An axis may have the name "sweep" too, as in `data.sel(sweep=0)`.
        is_swept = "sweep" not in self.parameters and isinstance(keywords.get("sweep"), Mapping)
        sweep = keywords.pop("sweep") if is_swept else None
        call = self.bind(arguments, keywords, sweep)
        return self._call_for(call.arguments[self.array], call, sweep)

    def bind(
        self, arguments: tuple[Any, ...], keywords: Mapping[str, Any], sweep: Any = None
    ) -> inspect.BoundArguments:
        """A swept argument counts as given, though it has no one value."""
        try:
            call = self.signature.bind_partial(*arguments, **keywords)
            names = checked_sweep(sweep, call.arguments)
            self.signature.bind(*arguments, **keywords, **names)
        except TypeError as error:
            raise ArgumentTypeError(f"{self.name}: {error}") from None
        return call

    def lazily(self, call: inspect.BoundArguments, sweep: Any = None) -> Any:
        """The result as `Data`, a tuple of them, or a scan, with this call in its history."""
        from daskproc.data import as_data

        given = call.arguments[self.array]
        is_scan = self.scan is not None and isinstance(given, Stacks)
        if self.scan == "whole" and not is_scan:
            raise ArgumentTypeError(
                f"{self.name} needs the Scan from tomo.open_scan, not a {type(given).__name__}"
            )
        data = given if is_scan else as_data(given)
        recording = Recording(self, call, data._history)
        if sweep is not None:
            recording.sweeps(sweep := checked_sweep(sweep, ()))
            result = swept(lambda chosen: self._run(data, call, chosen), sweep)
        else:
            result = self._run(data, call, {})
        if isinstance(result, tuple) and all(map(_is_data, result)):
            return tuple(
                item._recorded(recording.entry(item._history, number))
                for number, item in enumerate(result)
            )
        if _is_data(result) or isinstance(result, Stacks):
            return result._recorded(recording.entry(result._history))
        if result is not None and result is call.arguments.get("out"):
            return result
        raise ArgumentTypeError(
            f"the step {self.name} returned a {type(result).__name__}, and not Data; for a "
            "function of one frame, give the decorator a pattern"
        )

    def _call_for(self, array: Any, call: inspect.BoundArguments, sweep: Any) -> Any:
        if arrays.is_dataset(array):

            def for_variable(variable: Any, changes: Mapping[str, Any]) -> Any:
                changed = self._changed(call, {**changes, self.array: variable})
                return self._call_for(variable, changed, sweep)

            return kinds.for_each_variable(for_variable, array, call.arguments.get("axis"))
        is_frames = isinstance(array, HoldsData) and array._is_frames
        if is_frames and self.reduces and call.arguments.get("axis") is None:
            raise ArgumentTypeError(
                f"{self.name} of Frames could mean each frame or all of them; pass frames.data "
                "with an axis, or use frames.percentile(q)"
            )
        result = self.lazily(call, sweep)
        if self.gives_number and sweep is None:
            return float(result.compute())
        if not (_is_data(result) or isinstance(result, tuple)) or isinstance(array, Stacks):
            return result
        if isinstance(result, tuple):
            return tuple(kinds.given_back(result, array, call.arguments.values()))
        return kinds.given_back([result], array, call.arguments.values())[0]

    def _run(self, data: Any, call: inspect.BoundArguments, chosen: Mapping[str, Any]) -> Any:
        if isinstance(data, SweptScans):
            return data.after(lambda scan: self._run(scan, call, chosen))
        if isinstance(data, Stacks) and self.scan == "each":
            return data._each(lambda stack: self._run(stack, call, chosen))
        call = self._changed(call, {**chosen, self.array: data})
        if self.pattern is None:
            return self.function(*call.args, **call.kwargs)
        return self._map(data, call)

    def _changed(
        self, call: inspect.BoundArguments, changes: Mapping[str, Any]
    ) -> inspect.BoundArguments:
        arguments: Any = dict(call.arguments)
        rest = next((n for n, p in self.parameters.items() if p.kind is p.VAR_KEYWORD), "")
        for name, value in changes.items():
            if name in self.signature.parameters:
                arguments[name] = value
            else:
                arguments[rest] = {**arguments.get(rest, {}), name: value}
        return inspect.BoundArguments(self.signature, arguments)

    def _map(self, data: Data, call: inspect.BoundArguments) -> Any:
        from daskproc.data.mapping import map_frames

        # An image or a sinogram is its own one frame.
        is_one_frame = data.ndim == 2 and self.pattern in ("projection", "sinogram")
        pattern = Pattern((0, 1)) if is_one_frame else self.pattern
        options = {"others": call.args[1:], **self.map_options}
        return map_frames(data, self.function, call.kwargs, pattern, **options)

    def _check_options(self) -> None:
        if self.array not in self.signature.parameters:
            raise ArgumentTypeError(f"the step {self.name} needs a parameter for its array")
        if self.scan not in (None, "whole", "each"):
            raise ArgumentError(f'scan is "whole" or "each", not {self.scan!r}')
        if self.map_options and self.pattern is None:
            raise ArgumentTypeError(
                f"{min(self.map_options)} is an option for a step of frames; give {self.name} a "
                "pattern too"
            )


def _is_data(value: Any) -> bool:
    return isinstance(value, HoldsData) and value._as_data() is value


def _are_in_memory(arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> bool:
    """Whether a call has only what NumPy can take, without labels."""
    values = (*arguments, *keywords.values())
    if "sweep" in keywords:
        return False
    if set(map(type, values)) <= _PLAIN:
        return True
    has_labels = any(map(arrays.is_xarray, values)) or arrays.is_dataset(arguments[0])
    is_elsewhere = any(map(arrays.is_stored, values)) or kinds.first_lazy(values) is not None
    return not (has_labels or is_elsewhere or arrays.is_not_an_array(arguments[0]))
