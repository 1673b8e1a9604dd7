"""What runs inside a task: cutting chunks into batches, and calling the function on each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.chunking import Batching
from daskproc.errors import ArgumentError
from daskproc.ops.mapping import masks
from daskproc.ops.mapping.libraries import one_thread
from daskproc.ops.mapping.padding import Padding
from daskproc.ops.mapping.places import Place, put
from daskproc.ops.mapping.positions import Track, Walk, Window
from daskproc.ops.mapping.results import Result, as_arrays, as_results, without_halo
from daskproc.patterns import FrameAxes
from daskproc.sources.picks import Positions, as_array

Arrays = Sequence[NDArray[Any]]

_NUMBERS_SHOWN = 8


@dataclass(frozen=True)
class Feed:
    """How the chunks of one lazy input become an argument of the function."""

    place: Place  # among the arguments
    axes: FrameAxes
    tracks: tuple[Track, ...]
    padding: Padding
    is_bare: bool  # one frame, with no axis for the batch
    batch_size: int | None = None  # of its batches, if it has not as many frames as the leader
    is_shared: bool = False  # every call gets all of it
    is_mask: bool = False  # of the feed before it

    def batch(self, block: NDArray[Any], windows: Sequence[Window], least: int) -> NDArray[Any]:
        """A C-ordered copy, which the function is free to change, of at `least` so many frames."""
        box: Any = (*(window.box for window in windows), ...)
        part = block[box]
        missing = [window.missing for window in windows]
        is_padded = any(map(any, missing))
        if is_padded:
            part = self.padding.complete(part, missing, [track.halo for track in self.tracks])
        part = part.transpose(self.axes.slices + self.axes.core)
        part = np.array(part, order="C", copy=None if is_padded else True)
        lengths, frame = part.shape[: len(self.axes.slices)], part.shape[len(self.axes.slices) :]
        if self.is_bare:
            return part.reshape(frame)
        batch = part.reshape(math.prod(lengths), *frame)
        if len(batch) < least:
            return self.padding.pad(batch, [(0, least - len(batch)), *[(0, 0)] * len(frame)])
        return batch


@dataclass(frozen=True)
class Call:
    """One call of the function. Its `parts` index the positions that the task makes."""

    parts: tuple[slice, ...]
    positions: tuple[Positions, ...]
    windows: tuple[Sequence[Window], ...]  # of each feed


@dataclass(frozen=True, eq=False)
class Caller:
    """The function, and how to call it. Its steps are the slice axes, slowest first, then the
    split axes, then the swept arguments."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # with None in the places of the feeds
    keywords: Mapping[str, Any]
    sweeps: Mapping[str, Sequence[Any]]
    gives_frame_numbers: bool
    feeds: tuple[Feed, ...]  # the first leads
    steps: tuple[Walk, ...]
    frames_per_call: int
    batching: Batching
    is_fixed_length: bool
    mask_keyword: str | None  # under which the function gets the mask, beside plain values
    # The trial found that even a masked result of the function can rest on masked values.
    ignores_masks: bool = False
    keeps_masks: bool = False  # then the later half of the outputs are masks of the earlier
    outputs: tuple[Result, ...] = ()

    @cached_property
    def slice_count(self) -> int:
        return len(self.feeds[0].axes.slices)

    @cached_property
    def slice_halo(self) -> tuple[int, int]:
        leader = self.feeds[0]
        return leader.tracks[leader.axes.slices[-1]].halo if leader.axes.slices else (0, 0)

    @cached_property
    def first_sweep(self) -> int:
        return len(self.steps) - len(self.sweeps)

    @cached_property
    def keeps_to_one_axis(self) -> bool:
        """Otherwise a batch may go on across the slower slice axes."""
        return bool(self.batching.size) or any(self.slice_halo)

    @cached_property
    def least_frames(self) -> int:
        """What a short batch is filled up to, halo included."""
        return self.frames_per_call + sum(self.slice_halo) if self.is_fixed_length else 0

    def extent(self, step: int) -> int:
        """The most positions that a call takes along a step, or all slice axes for the fastest."""
        if step != self.slice_count - 1:
            return self.steps[step].unit
        is_cut_short = self.keeps_to_one_axis and not self.is_fixed_length
        return min(
            self.frames_per_call, self.steps[step].length if is_cut_short else self.frames_per_call
        )

    def run(self, made: Sequence[Positions], *blocks: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        """Every output, at the positions `made` along each step."""
        results, views = [], []
        for output in self.outputs:
            axes = zip(output.shape, output.steps, strict=True)
            shape = [length if step is None else len(made[step]) for length, step in axes]
            results.append(np.empty(shape, output.dtype))
            order = output.slices + output.core
            views.append(results[-1].transpose(*order, *range(len(order), len(shape))))
        with one_thread(self.function):
            (self._run_plain_frames if self._takes_plain_frames else self._run_calls)(
                made, blocks, views
            )
        return tuple(results)

    def calls(self, made: Sequence[Positions]) -> Iterator[Call]:
        most, room = [step.unit for step in self.steps], self.frames_per_call
        for axis in reversed(range(self.slice_count)):
            most[axis] = max(1, room)
            room = 1 if self.keeps_to_one_axis else room // len(made[axis])
        parts = list(map(Walk.calls, self.steps, made, most))
        windows = [[_windows(track, made, parts) for track in feed.tracks] for feed in self.feeds]
        for index in itertools.product(*(range(len(along)) for along in parts)):
            taken = tuple(along[at] for along, at in zip(parts, index, strict=True))
            yield Call(
                taken,
                tuple(positions[part] for positions, part in zip(made, taken, strict=True)),
                tuple(
                    [along[0 if step is None else index[step]] for step, along in tracks]
                    for tracks in windows
                ),
            )

    def invoke(
        self, call: Call, blocks: Arrays, filler: masks.Filler = masks.blank
    ) -> tuple[Any, list[NDArray[np.bool_]]]:
        """The function's result, and its arguments' masks, under which lie `filler`'s values."""
        given: dict[Place, Any] = {}
        hidden = []
        for feed, block, windows in zip(self.feeds, blocks, call.windows, strict=True):
            least = (feed.batch_size or self.least_frames) if self.is_fixed_length else 0
            batch = feed.batch(np.asarray(block), windows, least)
            if not feed.is_mask:
                given[feed.place] = batch
                continue
            values, is_apart = given[feed.place], self.mask_keyword and not feed.is_shared
            hidden.append(batch)
            np.copyto(values, (masks.zero if is_apart else filler)(values, batch), where=batch)
            given[feed.place] = values if is_apart else np.ma.masked_array(values, batch.copy())
        arguments, keywords = self.arguments, {**self.keywords, **self._swept(call)}
        for place, batch in given.items():
            value = batch if batch.ndim else batch[()]  # a number, such as a centre
            if isinstance(place[0], str):
                keywords = put(keywords, place, value)
            else:
                arguments = put(arguments, place, value)
        if self.mask_keyword:
            nothing = np.zeros(np.shape(given[self.feeds[0].place]), bool)
            fitting = (mask for mask in hidden if mask.shape == nothing.shape[-mask.ndim :])
            keywords[self.mask_keyword] = reduce(np.logical_or, fitting, nothing)
        if self.gives_frame_numbers:
            numbers = self._numbers(call.positions, self.slice_halo)
            fill = max(0, self.least_frames - len(numbers))
            numbers = np.append(numbers, numbers[-1:].repeat(fill))
            keywords["frame_numbers"] = int(numbers[0]) if self.feeds[0].is_bare else numbers
        return self.function(*arguments, **keywords), hidden

    def results(self, returned: Any, hidden: Arrays = ()) -> list[NDArray[Any]]:
        """An array for each output. `hidden` are the masks of the function's arguments."""
        if not self.keeps_masks:
            return as_arrays(returned)
        leader, results = self.feeds[0], as_results(returned)
        halos = [leader.tracks[axis].halo for axis in leader.axes.core]
        halos = halos if leader.is_bare else [self.slice_halo, *halos]
        values = [np.zeros((), bool) if r is np.ma.masked else np.array(r) for r in results]
        was_passed = self.mask_keyword is not None
        return values + [masks.mask_of(result, hidden, halos, was_passed) for result in results]

    def _checked_results(self, call: Call, blocks: Arrays) -> list[NDArray[Any]]:
        """`results`, whose masks also cover whatever the function has made of masked values."""
        returned, hidden = self.invoke(call, blocks)
        results = self.results(returned, hidden)
        if self.mask_keyword or not any(mask.any() for mask in hidden):
            return results
        suspects = [
            self.ignores_masks or not np.ma.isMaskedArray(result) for result in as_results(returned)
        ]
        values, result_masks = results[: len(suspects)], results[len(suspects) :]
        if any(suspects):

            def call_with(filler: masks.Filler) -> Sequence[Any]:
                return as_results(self.invoke(call, blocks, filler)[0])

            reached = masks.reached_by_masked_values(values, call_with, suspects, result_masks)
            result_masks = list(map(np.logical_or, result_masks, reached))
        return values + result_masks

    def as_batch(self, result: NDArray[Any], call: Call) -> NDArray[Any]:
        """One row for each frame of the call: no halo, and nothing of what filled the batch."""
        count = math.prod(map(len, call.positions[: self.slice_count]))
        given = max(count + sum(self.slice_halo), self.least_frames)
        kept = None
        if result.ndim:
            kept = without_halo(len(result), given - sum(self.slice_halo), self.slice_halo)
        is_like_input = not self.feeds[0].is_bare and result.ndim == 1 + len(
            self.feeds[0].axes.core
        )
        if self.batching.is_single and not (is_like_input and kept):
            return result[None]
        if kept is None:
            raise ArgumentError(
                f"the function got {given} frames and returned shape {result.shape}; it must "
                "return one result for each, or else take bare frames with max_frames='single'"
            )
        return result[kept][:count]

    def _run_calls(self, made: Sequence[Positions], blocks: Arrays, views: Arrays) -> None:
        for call in self.calls(made):
            try:
                self._store(self._checked_results(call, blocks), call, views)
            except Exception as error:
                self._name_frames(error, call)
                raise

    @property
    def _takes_plain_frames(self) -> bool:
        """Whether each call gets one whole frame of each input, and nothing is swept."""
        is_plain = len(self.steps) == self.slice_count and not (
            self.keeps_masks or self.mask_keyword
        )
        return is_plain and all(
            feed.is_bare
            and not (feed.is_shared or feed.batch_size)
            and not any(any(track.halo) for track in feed.tracks)
            for feed in self.feeds
        )

    def _run_plain_frames(self, made: Sequence[Positions], blocks: Arrays, views: Arrays) -> None:
        """The same calls, for a fraction of the overhead: there may be millions of tiny frames."""

        def call_at(index: tuple[int, ...]) -> Call:
            parts = tuple(slice(at, at + 1) for at in index)
            pairs = zip(made, parts, strict=True)
            return Call(parts, tuple(along[part] for along, part in pairs), ())

        inputs = [
            (feed.place[0], np.asarray(block).transpose(feed.axes.slices + feed.axes.core))
            for feed, block in zip(self.feeds, blocks, strict=True)
        ]
        expected = [(view.shape[self.slice_count :], view.dtype) for view in views]
        arguments, keywords = list(self.arguments), dict(self.keywords)
        numbers = map(int, self._numbers(made))
        for index in itertools.product(*(range(len(along)) for along in made)):
            try:
                for place, frames in inputs:
                    arguments[place] = frames[index].copy()
                if self.gives_frame_numbers:
                    keywords["frame_numbers"] = next(numbers)
                results = as_arrays(self.function(*arguments, **keywords))
                if [(result.shape, result.dtype) for result in results] == expected:
                    for view, result in zip(views, results, strict=True):
                        view[index] = result
                else:
                    self._store(results, call_at(index), views)
            except Exception as error:
                self._name_frames(error, call_at(index))
                raise

    def _store(self, results: Arrays, call: Call, views: Arrays) -> None:
        if len(results) != len(views):
            found, expected = (len(items) // (1 + self.keeps_masks) for items in (results, views))
            raise ArgumentError(
                f"the function returned {found} results, where {expected} were expected; "
                "give map a tuple with the dtype of each"
            )
        swept = [part.start for part in call.parts[self.first_sweep :]]
        for result, output, view in zip(results, self.outputs, views, strict=True):
            steps = (output.steps[axis] for axis in output.slices + output.core)
            place = view[
                (*(slice(None) if s is None else call.parts[s] for s in steps), *swept, ...)
            ]
            batch = output.trimmed(self.as_batch(result, call), place.shape[self.slice_count :])
            place[...] = output.checked(batch).reshape(place.shape)

    def _swept(self, call: Call) -> dict[str, Any]:
        places = call.positions[self.first_sweep :]
        pairs = zip(self.sweeps.items(), places, strict=True)
        return {name: values[at[0]] for (name, values), at in pairs}

    def _numbers(
        self, positions: Sequence[Positions], halo: tuple[int, int] = (0, 0)
    ) -> NDArray[np.intp]:
        """The number of each frame. Beyond an end of the axis it is that of the frame there."""
        places = [as_array(along) for along in positions[: self.slice_count]]
        if not places:
            return np.zeros(1, np.intp)
        if any(halo):
            places[-1] = np.arange(places[-1][0] - halo[0], places[-1][-1] + 1 + halo[1])
        lengths = [step.length for step in self.steps[: self.slice_count]]
        return np.ravel(np.ravel_multi_index(np.ix_(*places), lengths, mode="clip"))

    def _name_frames(self, error: Exception, call: Call) -> None:
        """Add the call's frames to an error. Its type stays, so that its owner can catch it."""
        tile = call.positions[self.slice_count : self.first_sweep]
        facts = [
            _listed(self._numbers(call.positions).tolist()),
            *(f"tile {along[0]}:{along[-1] + 1}" for along in tile),
            *(f"{name}={value!r}" for name, value in self._swept(call).items()),
        ]
        name = getattr(self.function, "__name__", "the function")
        remark = f"while mapping {name} over {', '.join(facts)}"
        if error.args == (str(error),):
            error.args = (f"{error} ({remark})",)
        else:
            error.add_note(remark)


def _windows(
    track: Track, made: Sequence[Positions], parts: Sequence[Sequence[slice]]
) -> tuple[int | None, list[Window]]:
    if track.step is not None:
        return track.step, track.windows(made[track.step], parts[track.step])
    return None, [Window(slice(None), track.halo if track.padded_by == "call" else (0, 0))]


def _listed(numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"frame {numbers[0]}"
    if numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"frames {numbers[0]} to {numbers[-1]}"
    if len(numbers) > _NUMBERS_SHOWN:
        return f"{len(numbers)} frames between {numbers[0]} and {numbers[-1]}"
    return f"frames {', '.join(map(str, numbers))}"
