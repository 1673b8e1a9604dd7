"""Learning the dtype and shape of the results from one call on made-up frames. Nothing is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError, warnings_ignored
from daskproc.ops.mapping import masks
from daskproc.ops.mapping.calls import Call, Caller
from daskproc.ops.mapping.libraries import one_thread
from daskproc.ops.mapping.results import as_results
from daskproc.sources import Source


@dataclass(frozen=True)
class Outcome:
    """What the function gives for one frame."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Trial:
    outcomes: list[Outcome]
    is_tuple: bool
    ignores_masks: bool  # it gives masked arrays, in which unmasked values rest on masked ones


def try_out(caller: Caller, sources: Sequence[Source]) -> Trial | None:
    """What the function gives. None if it raises: it may only need real data."""
    made = [range(max(1, min(step.length, step.unit))) for step in caller.steps]
    if caller.slice_count and not caller.keeps_to_one_axis:
        made[caller.slice_count - 1] = range(
            max(1, min(caller.steps[caller.slice_count - 1].length, 2))
        )
    made[caller.first_sweep :] = map(_widest, caller.sweeps.values())
    blocks = []
    for feed, source in zip(caller.feeds, sources, strict=True):
        pairs = zip(feed.tracks, source.shape, strict=True)
        shape = [n if t.step is None else len(t.covered(made[t.step])) for t, n in pairs]
        blocks.append(_made_up_mask(shape) if feed.is_mask else _made_up(shape, source.dtype))
    call = next(caller.calls(made))
    try:
        with (
            warnings_ignored(),
            np.errstate(all="ignore"),
            one_thread(caller.function),
        ):
            returned, hidden = caller.invoke(call, blocks)
            ignores_masks = bool(hidden) and _reads_under_masks(caller, call, blocks, returned)
    except Exception:
        return None
    results = caller.results(returned, hidden)
    batches = [
        caller.as_batch(r, call) for r in results[: len(results) // (1 + caller.keeps_masks)]
    ]
    if not batches:
        raise ArgumentError("the function returned an empty tuple; it must return its results")
    samples = []
    leader = caller.feeds[0]
    for batch in batches:
        found = list(batch.shape[1:])
        if len(found) == len(leader.axes.core):
            for at, track in enumerate(leader.tracks[axis] for axis in leader.axes.core):
                given = track.length if track.step is None else len(made[track.step])
                if found[at] in (given, given + sum(track.halo)):
                    found[at] = track.length
                elif given < found[at] < given + sum(track.halo):
                    raise ArgumentError(
                        f"the function got {given} values and a halo of {sum(track.halo)} along an "
                        f"axis, and returned {found[at]}; it must keep all of the halo or none, so "
                        f"give map a halo of {given + sum(track.halo) - found[at]} in all"
                    )
                elif track.step is not None:
                    raise ArgumentError(
                        f"the function made {found[at]} of a tile of {given}; with split it must "
                        "keep the length of each split axis"
                    )
        samples.append(Outcome(batch.dtype, tuple(found)))
    return Trial(samples, isinstance(returned, tuple), ignores_masks)


def _reads_under_masks(caller: Caller, call: Call, blocks: Sequence[Any], returned: Any) -> bool:
    """Whether the masked arrays that the function returned hide too little, as those of
    `frame - gaussian_filter(frame)` do. Plain arrays are checked at every call."""
    results = as_results(returned)
    suspects = [np.ma.isMaskedArray(result) for result in results]
    if caller.mask_keyword or not any(suspects):
        return False

    def call_with(filler: masks.Filler) -> Sequence[Any]:
        return as_results(caller.invoke(call, blocks, filler)[0])

    values, known = list(map(np.array, results)), list(map(np.ma.getmaskarray, results))
    try:
        reached = masks.reached_by_masked_values(values, call_with, suspects, known)
    except ArgumentError:  # it draws random numbers, so its own masks must be trusted
        return False
    return any(mask.any() for mask in reached)


def _made_up_mask(shape: Sequence[int]) -> NDArray[np.bool_]:
    """One element in the middle is masked, unless it is the only one."""
    mask = np.zeros(shape, bool)
    if mask.size > 1:
        mask[tuple(length // 2 for length in shape)] = True
    return mask


def _widest(values: Sequence[Any]) -> range:
    """The place of the swept value that makes the widest result: of 1 and 1.5, the second."""
    kinds = [isinstance(v, float | np.floating) + 2 * isinstance(v, complex) for v in values]
    place = kinds.index(max(kinds))
    return range(place, place + 1)


def _made_up(shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Varied and positive values, on which most functions work."""
    if dtype.kind not in "iufc":
        return np.zeros(shape, dtype)
    return np.random.default_rng(0).integers(1, 100, shape, np.uint8).astype(dtype)
