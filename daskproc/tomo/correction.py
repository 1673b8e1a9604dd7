"""Flat-field correction."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends import BackendChoice, is_kernel_job
from daskproc.data import Data, as_data, renamed
from daskproc.errors import ArgumentError, ArgumentTypeError, OutOfRangeError
from daskproc.ops import folds, masks
from daskproc.ops.masks import Masked
from daskproc.ops.percentiles.reduction import percentiles
from daskproc.ops.percentiles.request import make_request
from daskproc.patterns import whole_number
from daskproc.sources import (
    AxisDependency,
    Block,
    Cached,
    Memory,
    Source,
    always,
    compact,
    elementwise,
    same,
    select_along,
)
from daskproc.sources.broadcasting import broadcast
from daskproc.sources.picks import Box, take
from daskproc.steps import step
from daskproc.tomo import dead_pixels
from daskproc.tomo.illumination import noise_limit
from daskproc.tomo.quantities import ATTENUATION, TRANSMISSION, attrs_for, take_minus_log
from daskproc.tomo.scan import Scan

_METHODS = ("median", "mean")
# So many elements stay in the cache from one pass over them to the next.
_CACHED_SIZE = 1 << 17


@step(scan="whole")
def normalize(
    scan: Scan,
    *,
    average: str = "median",
    minus_log: bool = False,
    interpolate_flats: bool = False,
    bad_flats: Iterable[int] = (),
    bad_darks: Iterable[int] = (),
    bad_projections: Iterable[int] = (),
    bad_flat_runs: Iterable[int] = (),
    flat_scale: float = 1,
    dark_scale: float = 1,
    backend: str = "auto",
) -> Data:
    """Correct the projections, lazily, to float32 `(projection - dark) / (flat - dark)`.

    A pixel is dead if its flat is only noise above its dark, or has under 2% of the beam on both
    sides of it. It takes its value from a straight line between the working pixels of its row.
    Where more than 64 in a row are dead, or more than 8 at the detector's edge, they are outside
    the beam, and become 1: no absorption.

    Parameters
    ----------
    scan : Scan
        The scan, as `open_scan` gives it. If it has no darks, the dark is 0.
    average : {"median", "mean"}, default "median"
        How the flats are combined into one image, and likewise the darks.
    minus_log : bool, default False
        Go on to attenuations, as the function `minus_log` does.
    interpolate_flats : bool, default False
        Average each run of flats on its own, and give each projection the flat that lies in a
        straight line, by frame number, between the runs before and after it.
    bad_flats, bad_darks, bad_projections : iterable of int, default ()
        Frames to leave out, numbered within their own stack.
    bad_flat_runs : iterable of int, default ()
        Whole runs of flats to leave out, numbered from 0. Any other frame ends a run.
    flat_scale, dark_scale : float, default 1
        Factors for flats or darks that were taken with another exposure than the projections.
    backend

    Returns
    -------
    Data
        Transmissions, or with `minus_log` attenuations, along (angle, y, x).

    Raises
    ------
    ArgumentError
        If the scan has no flats. Computing the result raises it if the flats show no beam.

    Examples
    --------
    The third pixel is dead:

    >>> images, flats, darks = [[[30, 50, 10, 90]]], [[[110, 110, 10, 110]]], [[[10, 10, 10, 10]]]
    >>> scan = dp.tomo.Scan(*(dp.from_array(np.array(stack)) for stack in (images, flats, darks)))
    >>> dp.tomo.normalize(scan).compute()
    array([[[0.2, 0.4, 0.6, 0.8]]], dtype=float32)
    """
    if average not in _METHODS:
        raise ArgumentError(f"average is {' or '.join(map(repr, _METHODS))}, not {average!r}")
    BackendChoice(backend, 0)  # refuses an unknown name now
    bad = {"projections": bad_projections, "flats": bad_flats, "darks": bad_darks}
    kept = {kind: _good_frames(getattr(scan, kind), bad[kind], kind) for kind in bad}
    kept["flats"] &= ~_in_runs(scan, bad_flat_runs)
    projections = scan.projections[kept["projections"]]
    flats = _scaled(_references(scan, "flats", kept["flats"]), flat_scale, "flat_scale")
    darks = _scaled(_references(scan, "darks", kept["darks"]), dark_scale, "dark_scale")
    runs, places = _runs(scan, kept) if interpolate_flats else ([slice(None)], None)
    averages = [_average(flats[run], average, backend) for run in runs]
    flat = masks.concatenated(averages, 0) if averages[1:] else averages[0]
    dark = _average(darks, average, backend)
    # float32 holds 16-bit counts and their medians exactly; wider types need float64.
    precision = np.promote_types(projections.dtype, np.float32)
    offset = elementwise(partial(np.asarray, dtype=precision), [dark.values], precision)
    unknown = masks.either(dark.values.shape, *(image.mask for image in averages), dark.mask)
    unknown = unknown and _kept(unknown)
    limit = noise_limit(flats, darks, np.flatnonzero(kept["flats"]).tolist(), runs, average)
    beam: Source = Cached(
        _Beam(flat.values, dark.values, limit, unknown, precision), "the flat field"
    )
    gaps = Cached(_Gaps(beam), "the dead pixels")
    if places is not None and runs[1:]:
        sides = [
            select_along(beam, 0, side(places).astype(np.intp)) for side in (np.floor, np.ceil)
        ]
        share = Memory((places % 1).astype(precision)[:, None, None])
        beam = elementwise(_between, [*sides, share], precision, precision.itemsize)
    mask = masks.either(projections.shape, projections._mask_source, unknown)
    operands = [projections._source, Cached(offset, "the dark field"), beam, gaps]
    operands += [] if projections._mask_source is None else [compact(projections._mask_source)]
    values = _Corrected(operands, bool(minus_log), is_kernel_job(projections.size))
    attrs = attrs_for(projections, ATTENUATION if minus_log else TRANSMISSION)
    corrected = projections._with(Masked(values, mask), attrs=attrs)
    left_out = {f"bad_{kind}": np.flatnonzero(~on).tolist() for kind, on in kept.items()}
    return corrected._noting(**{name: frames for name, frames in left_out.items() if frames})


def _runs(scan: Scan, kept: dict[str, NDArray[np.bool_]]) -> tuple[list[slice], NDArray[Any]]:
    """The runs of flats, and where each projection lies among them, as a fractional number."""
    taken, flats = _times(scan, "interpolate_flats")
    flats = flats[kept["flats"]]
    if (np.diff(flats) < 0).any():
        raise ArgumentError("the flats must be in the order in which they were taken")
    _, starts = np.unique(np.searchsorted(np.sort(taken), flats), return_index=True)
    runs = [slice(*ends) for ends in itertools.pairwise([*starts.tolist(), len(flats)])]
    middles = [flats[run].mean() for run in runs]
    return runs, np.interp(taken[kept["projections"]], middles, np.arange(len(runs)))


def _in_runs(scan: Scan, runs: Iterable[int]) -> NDArray[np.bool_]:
    """Which flats belong to some runs."""
    listed = [whole_number(run, "each of bad_flat_runs", 0) for run in runs]
    if not listed:
        return np.zeros(scan.flats.shape[0], bool)
    numbers = np.cumsum(np.diff(_times(scan, "bad_flat_runs")[1], prepend=-np.inf) > 1) - 1
    count, is_listed = numbers.max(initial=-1) + 1, np.isin(numbers, listed)
    if max(listed) >= count or is_listed.all():
        raise OutOfRangeError(
            f"bad_flat_runs lists {listed}, but there are {count} runs, of which one must be left"
        )
    return is_listed


def _times(scan: Scan, argument: str) -> tuple[NDArray[Any], NDArray[Any]]:
    counts = scan.projections.shape[0], scan.flats.shape[0]
    if scan.times is None or tuple(map(len, scan.times)) != counts:
        raise ArgumentError(
            f"{argument} needs to know when the flats were taken: from the file's image key, "
            "or from Scan(projections, flats, darks, times=(of the projections, of the flats))"
        )
    return np.asarray(scan.times[0]), np.asarray(scan.times[1])


def _scaled(stack: Data, factor: Any, argument: str) -> Data:
    if not (isinstance(factor, Real) and 0 <= float(factor) < np.inf):
        raise ArgumentError(f"{argument} is a number from 0 up, not {factor!r}")
    return (
        stack if factor == 1 else stack.astype(np.promote_types(stack.dtype, "f4")) * float(factor)
    )


def _between(before: NDArray[Any], after: NDArray[Any], share: NDArray[Any]) -> NDArray[Any]:
    return before + (after - before) * share


def _average(stack: Data, method: str, backend: str) -> Masked:
    """One image, with a first axis of length 1, of the values that are neither masked nor NaN."""
    if method == "mean":
        return folds.mean(stack._masked, (0,), np.float64)
    request = replace(make_request(stack.dtype, None, 1, "median", skip_nan=True), is_quiet=True)
    return percentiles(
        stack._masked, (0,), request, backend, marks_empty=stack._mask_source is not None
    )


def _kept(mask: Source) -> Source:
    return Cached(compact(mask), "the pixels without a flat or a dark")


def _references(scan: Scan, kind: str, is_good: NDArray[np.bool_]) -> Data:
    stack: Data = getattr(scan, kind)
    if stack.shape[1:] != scan.projections.shape[1:]:
        raise ArgumentError(
            f"the {kind} are {stack.shape}, but must be a stack of images like the projections, "
            f"which are {scan.projections.shape}"
        )
    if not stack.shape[0] and kind == "darks":
        return renamed(as_data(np.broadcast_to(0.0, (1, *stack.shape[1:])), copy=True), stack.dims)
    if not stack.shape[0]:
        raise ArgumentError(
            "the scan has no flats, so it cannot be normalized; give them separately, or as one "
            "number for all pixels"
        )
    return stack[is_good]


def _good_frames(stack: Data, bad: Iterable[int], kind: str) -> NDArray[np.bool_]:
    if stack.dtype.kind not in "iuf":
        raise ArgumentTypeError(f"the {kind} are {stack.dtype}, but must be real numbers")
    count, argument = stack.shape[0], f"bad_{kind}"
    if not isinstance(bad, Iterable):
        raise ArgumentTypeError(f"{argument} is a list of frame numbers, not {bad!r}")
    is_good = np.ones(count, bool)
    for item in bad:
        number = whole_number(item, f"each of {argument}")
        if not -count <= number < count:
            raise OutOfRangeError(f"{argument} lists {number}, but there are {count} {kind}")
        is_good[number] = False
    if count and not is_good.any():
        raise ArgumentError(f"{argument} leaves none of the {count} {kind}")
    return is_good


def _whole_rows(source: Source, shape: Sequence[int]) -> list[AxisDependency]:
    """How `source` follows images of `shape`, for a step that looks along their rows."""
    return [*broadcast(source, shape)[:2], always(range(source.shape[2]))]


def _columns(block: Block, box: Box) -> Block:
    result: Block = take(block, [*map(range, block.shape[:2]), box[2]])
    return result


class _Beam(Source):
    """Each run's flat less the dark: 0 where a pixel is dead in any run, and NaN if masked."""

    title = "finding dead pixels"
    core = (0, 2)
    spare_bytes = 16

    def __init__(
        self, flat: Source, dark: Source, limit: Source, mask: Source | None, dtype: np.dtype[Any]
    ) -> None:
        self.fixed_bytes = dead_pixels.working_bytes(flat.shape[2])
        inputs = [(flat, [always(range(flat.shape[0])), same(1), always(range(flat.shape[2]))])]
        others = filter(None, (dark, limit, mask))
        inputs += [(source, _whole_rows(source, flat.shape)) for source in others]
        super().__init__(flat.shape, dtype, inputs)

    def apply(self, box: Box, *blocks: Block) -> Block:
        flat, dark, limit, *mask = blocks
        beam = np.subtract(flat, dark, dtype=np.float64).astype(self.dtype, copy=False)
        if mask:
            np.copyto(beam, np.nan, where=mask[0])
        np.copyto(beam, 0, where=dead_pixels.are_dead(beam, limit.item()).any(axis=0))
        result: Block = take(beam, [box[0], range(beam.shape[1]), box[2]])
        return result


class _Gaps(Source):
    """One image that marks the dead pixels which are filled from their neighbours."""

    title = "finding dead pixels"
    core = (2,)
    spare_bytes = 40

    def __init__(self, beam: Source) -> None:
        follows = [always(range(1)), same(1), always(range(beam.shape[2]))]
        super().__init__((1, *beam.shape[1:]), bool, [(beam, follows)])

    def apply(self, box: Box, *blocks: Block) -> Block:
        return _columns(dead_pixels.gaps(blocks[0] == 0), box)


class _Corrected(Source):
    """The result, from the projections, the dark, the beam, the gaps and perhaps a mask."""

    title = "correcting"
    core = (2,)

    def __init__(self, operands: Sequence[Source], minus_log: bool, is_large: bool) -> None:
        self.minus_log, self.is_large = minus_log, is_large
        shape = operands[0].shape
        self.fixed_bytes = dead_pixels.working_bytes(shape[2])
        super().__init__(shape, np.float32, [(s, _whole_rows(s, shape)) for s in operands])

    def apply(self, box: Box, *blocks: Block) -> Block:
        counts, dark, beam, gaps, *mask = blocks
        if self.is_large and _suits_kernel(counts, beam):
            from daskproc.backends.simd import flatfield

            frames = np.ascontiguousarray(counts).reshape(-1, beam.size)
            result = flatfield.correct(frames, dark.ravel(), beam.ravel()).reshape(counts.shape)
        else:
            result = _with_numpy(counts, dark, beam)
        dead_pixels.bridge(result, gaps[0], mask[0] if mask else None)
        if self.minus_log:
            for start in range(0, result.size, _CACHED_SIZE):
                take_minus_log(result.ravel()[start : start + _CACHED_SIZE])
        return _columns(result, box)


def _suits_kernel(block: NDArray[Any], beam: NDArray[Any]) -> bool:
    """Whether `block` is whole images of a type that detectors give, corrected in float32."""
    is_usual = block.dtype in (np.uint8, np.uint16, np.int16, np.float32) and block.flags.aligned
    is_stack = block.size > 0 and beam.shape == (1, *block.shape[1:])
    return is_usual and is_stack and type(block) is np.ndarray


def _with_numpy(block: NDArray[Any], dark: NDArray[Any], beam: NDArray[Any]) -> NDArray[np.float32]:
    result = np.empty(np.broadcast_shapes(block.shape, beam.shape), np.float32)
    has_dead_pixels = (beam == 0).any()
    parts = np.nditer(
        [block, dark, beam, result],
        ["external_loop", "buffered", "zerosize_ok"],
        [["readonly"], ["readonly"], ["readonly"], ["writeonly"]],
        [beam.dtype] * 4,
        casting="same_kind",
        buffersize=_CACHED_SIZE,
    )
    with parts, np.errstate(divide="ignore", invalid="ignore"):
        for counts, offset, scale, out in parts:
            np.subtract(counts, offset, out=out)
            np.divide(out, scale, out=out)
            if has_dead_pixels:
                np.copyto(out, 1, where=scale == 0)
    return result
