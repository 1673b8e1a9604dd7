"""`Frames.map` equals the same function on the whole array, whatever the plan."""

import itertools

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskproc as dp
from tests.support import examples

pytestmark = pytest.mark.filterwarnings("ignore::daskproc.DaskprocWarning")

MODES = ["edge", "constant", "reflect", "symmetric", "wrap", "linear_ramp", "maximum", "minimum"]


def stencil(padded, halos):
    """A sum over the halo, with weights that grow along each axis."""
    total = 0
    for shifts in itertools.product(*(range(sum(h) + 1) for h in halos)):
        weight = 1 + sum(shifts)
        places = zip(shifts, halos, padded.shape, strict=True)
        total = total + weight * padded[tuple(slice(s, s + n - sum(h)) for s, h, n in places)]
    return total


def selection(draw, shape):
    def along(size):
        inside = st.integers(0, size - 1)
        return st.just(slice(None)) | st.slices(size) | inside | st.lists(inside, max_size=4)

    return tuple(draw(along(size)) for size in shape)


def selected(values, index):
    for axis in reversed(range(len(index))):
        values = np.take(values, np.arange(values.shape[axis])[index[axis]], axis)
    return values


def some_data(draw, min_rank=1):
    shape = draw(st.lists(st.integers(1, 7), min_size=min_rank, max_size=4))
    values = np.random.default_rng(0).integers(0, 1000, shape)
    if draw(st.booleans()):
        return values, dp.from_array(values)
    return values, dp.from_array(da.from_array(values, [draw(st.integers(2, 7)) for _ in shape]))


def some_axes(draw, rank):
    """Core axes, and slice axes with the fastest first."""
    order, count = draw(st.permutations(range(rank))), draw(st.integers(1, rank))
    return sorted(order[:count]), order[count:]


def workers(draw):
    """Plans follow the number of workers, and the tasks run in this thread."""
    return dask.config.set(scheduler=dask.get, num_workers=draw(st.integers(1, 7)))


def assert_equal_in_any_chunks(draw, result, expected):
    np.testing.assert_array_equal(result.compute(), expected, strict=True)
    index = selection(draw, expected.shape)
    result, expected = result[index], selected(expected, index)
    array = result.array
    if expected.ndim:
        core, slices = some_axes(draw, expected.ndim)
        array = result.frames(dp.Pattern(core, slices), draw(st.integers(1, 3))).array
    np.testing.assert_array_equal(array.compute(), expected, strict=True)


@examples(100)
@given(st.data())
def test_halos_and_tiles(draws):
    draw = draws.draw
    values, data = some_data(draw)
    core, slices = some_axes(draw, values.ndim)
    sides = st.tuples(st.integers(0, 2), st.sampled_from([0, 1, 8]))
    with_halo = draw(st.sets(st.sampled_from([*core, *slices[:1]]), max_size=2))
    halos = [draw(sides) if axis in with_halo else (0, 0) for axis in range(values.ndim)]
    mode = draw(st.sampled_from(MODES))
    size = draw(st.sampled_from(["single", "multiple", 1, 2, 3, 9]))
    split = draw(st.dictionaries(st.sampled_from(core), st.integers(2, 5), max_size=2))
    widths_of_batch = [halos[slices[0]] if slices else (0, 0), *(halos[axis] for axis in core)]
    keeps_halo = draw(st.booleans())

    def smooth(batch):
        widths = widths_of_batch[-batch.ndim :]
        return np.pad(stencil(batch, widths), widths) if keeps_halo else stencil(batch, widths)

    with workers(draw):
        result = data.frames(dp.Pattern(core, slices), size, split=split).map(
            smooth,
            halo={axis: halos[axis] for axis in with_halo},
            pad_mode=mode,
            fixed_length=draw(st.booleans()),
        )
        assert_equal_in_any_chunks(draw, result, stencil(np.pad(values, halos, mode), halos))


@examples(50)
@given(st.data())
def test_several_inputs_outputs_numbers_and_sweeps(draws):
    draw = draws.draw
    values, data = some_data(draw, min_rank=2)
    core, slices = some_axes(draw, values.ndim)
    size = draw(st.sampled_from(["single", "multiple", 2, 5]))
    lengths = [values.shape[axis] for axis in slices]
    # The number of the frame at each place, with the slice axes in the data's order.
    numbers = np.arange(np.prod(lengths, dtype=int)).reshape(lengths, order="F")
    numbers = numbers.transpose(np.argsort(slices))
    rows = values.transpose([*slices[::-1], *core]).reshape(-1, *(values.shape[a] for a in core))
    follower = dp.from_array(7 * rows).frames(dp.Pattern(range(1, rows.ndim)), size)
    in_frame = tuple(range(-len(core), 0))

    def measure(first, second, offset, frame_numbers, gain):
        return second - first, gain * first.sum(in_frame) + offset + 10**7 * frame_numbers

    with workers(draw):
        difference, totals = data.frames(dp.Pattern(core, slices), size).map(
            measure,
            follower,
            3,
            frame_numbers=True,
            sweep={"gain": [1, 2, 5]},
            fixed_length=draw(st.booleans()),
        )
        expected = values.sum(tuple(core))[..., None] * [1, 2, 5] + 3 + 10**7 * numbers[..., None]
        assert_equal_in_any_chunks(draw, totals, expected)
        assert_equal_in_any_chunks(draw, difference, np.stack([6 * values] * 3, -1))
