"""Stripes: detector columns that answer unlike their neighbours, and make rings in a slice."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

from daskproc.backends import BackendChoice, windows
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.patterns import whole_number
from daskproc.steps import ArrayT, step
from daskproc.tomo.images import Image
from daskproc.tomo.quantities import ATTENUATION, holds
from daskproc.tomo.sinograms import Sinograms
from daskproc.tomo.stripe_methods import METHODS, STRIP

# The least value of the options that count something. Other numbers may have fractions.
_COUNTS = dict.fromkeys(["size", "la_size", "sm_size", "smooth_strength", "num_chunk", "dim"], 1)
_COUNTS |= dict.fromkeys(["level", "order", "v", "padding"], 0)
_LARGEST_COUNT = 1 << 12
_OPTIONS = [*sorted(_COUNTS.keys() - {"size"}), "snr", "drop_ratio", "norm", "residual", "sort"]
_OPTIONS += ["sigma", "sigma_y", "alpha", "apply_log", "u", "n", "wavelet_name", "window_name"]


@step(keywords=_OPTIONS)
def remove_stripes(
    data: ArrayT,
    size: int | None = None,
    *,
    method: str = "sorting",
    backend: str = "auto",
    **options: Any,
) -> ArrayT:
    """Remove stripes from each sinogram, lazily, by one of algotom's methods and with its results.

    Masked and non-finite pixels stay as they are. While the method runs, they are filled in from
    their neighbours, so that they do not spoil the pixels around them.

    Parameters
    ----------
    data : Data or array
        Corrected projections, or one sinogram with the axes (angle, x).
    size : int, optional
        The method's `size`, or the `sm_size` of "all": the width of a median's window, in columns.
        A larger one removes wider stripes, and harms small features. For "sorting" the default
        suits the detector: 5 at 160 columns, 13 at 640, and 21 from 1088 on.
    method : str, default "sorting"
        "sorting" sorts each column, takes medians across columns, and puts the values back (Vo,
        Atwood and Drakopoulos, 2018). "all" first treats "dead" and "large" stripes. There are also
        "interpolation", "filtering", "2d_filtering_sorting", "fitting", "normalization",
        "regularization", "fft" and "wavelet_fft". The names of algotom's functions work too.
        "raven" is Savu's form of "fft", with the options `u`, `v`, `n` and `padding`.
    backend
    **options
        The other arguments of algotom's function, with its defaults, such as `snr` and `la_size`.

    Returns
    -------
    Data or array
        The cleaned data as float32, with the shape and the kind of `data`.

    Other Parameters
    ----------------
    sweep

    Examples
    --------
    >>> sinogram = np.ones((90, 32))
    >>> sinogram[:, 7] = 1.2
    >>> float(dp.tomo.remove_stripes(sinogram, size=5).max())
    1.0
    """
    given = Sinograms.of(data)
    angles, width = given.image_shape
    name = re.sub(r"[-\s]", "_", str(method).strip().lower()).replace("isation", "ization")
    name = re.sub(r"^remove_(stripe_based_)?|_stripe$", "", name)
    if name not in METHODS:
        raise ArgumentError(f"method is one of {', '.join(METHODS)}, not {method!r}")
    if name == "sorting":
        size = min(21, (width // 64 + 3) | 1, width) if size is None else size
        if whole_number(size, "size", 1) > width:
            raise ArgumentError(f"size is {size}, but a row has {width} pixels")
    if size is not None:
        if "sm_size" in options:
            raise ArgumentError("size is another name for sm_size; give one of them")
        options["sm_size" if name == "all" else "size"] = size
    if name == "regularization" and holds(given.data, ATTENUATION):
        options.setdefault("apply_log", False)
    function, choice = METHODS[name].function(), BackendChoice(backend, given.data.size)
    parameters = inspect.signature(function).parameters
    options = _checked(options, name, parameters)
    if "choice" in parameters:
        options["choice"] = choice
    longest = max([51, *(options.get(key, 1) for key in ("size", "la_size", "sm_size"))])
    window = longest, longest if options.get("dim") == 2 else 1
    filtered_at_once = min(windows.largest_block(window), (angles + window[1]) * (width + longest))
    added = 2 * options.get("padding", 50 * (name == "raven"))
    working_bytes = METHODS[name].pixel_bytes * (angles + added) * (width + added)
    working_bytes += METHODS[name].pair_bytes * width**2
    working_bytes += 24 * STRIP * angles + 64 * int(filtered_at_once)
    cleaner = partial(_cleaned, name, partial(function, **options))
    cleaned = given.filtered(cleaner, "removing stripes", working_bytes)
    return cast(Any, cleaned._noting(size=size))


def _checked(options: dict[str, Any], method: str, parameters: Any) -> dict[str, Any]:
    """The options, if each is of the kind of its default."""
    defaults = {n: p.default for n, p in parameters.items() if p.default is not p.empty}
    checked: dict[str, Any] = {}
    for name, value in options.items():
        if name not in defaults:
            raise ArgumentTypeError(
                f"the method {method} has no argument {name}; it has {', '.join(defaults)}"
            )
        is_truth = isinstance(value, bool | np.bool)
        if isinstance(defaults[name], bool):
            rule, is_sound = "true or false", is_truth
        elif isinstance(defaults[name], str):
            rule, is_sound = "a text", isinstance(value, str)
        elif name in _COUNTS and (name, method) != ("size", "wavelet_fft"):
            least, most = _COUNTS[name], 2 if name == "dim" else _LARGEST_COUNT
            rule = f"a whole number from {least} to {most}"
            is_sound = isinstance(value, Integral) and not is_truth and least <= int(value) <= most
        else:
            rule = "a number from 0 up"
            is_sound = isinstance(value, Real) and not is_truth and 0 <= float(value) < math.inf
        if not is_sound:
            raise ArgumentError(f"{name} is {rule}, not {value!r}")
        checked[name] = value.item() if isinstance(value, np.generic) else value
    return checked


def _cleaned(method: str, function: Callable[[Image], Image], sinogram: Image) -> Image:
    """A blank sinogram, as from a row outside the beam, would have some methods divide by 0."""
    if method == "sorting":
        return function(sinogram)
    if not np.ptp(sinogram):
        return sinogram
    with np.errstate(all="ignore"):
        result = function(sinogram)
    if not np.isfinite(result).all():
        raise ArgumentError(
            f"the method {method} gives values that are not finite for this data; change its "
            "arguments, or apply it to transmissions"
        )
    return result
