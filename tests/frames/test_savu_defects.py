"""What Savu, at commit 0dad8303, gets wrong. Each docstring says what happens there."""

import dask
import numpy as np
import pytest

import daskproc as dp
from daskproc.errors import BudgetError
from tests.frames.helpers import batches_of, counting, hollow

pytestmark = pytest.mark.filterwarnings("ignore::daskproc.DaskprocWarning")


def test_split_gives_tiles():
    """`split` raises AttributeError."""
    values, data = counting(2, 5, 6)
    frames = data.frames("projection", "single", split={1: 3, 2: 4})
    assert frames.array.chunks[1:] == ((3, 2), (4, 2))
    widths = frames.map(lambda tile: tile * 10 + tile.shape[1])
    np.testing.assert_array_equal(widths, values * 10 + [4, 4, 4, 4, 2, 2])


def test_the_order_of_slice_axes_counts():
    """`set_slicing_order` has no effect."""
    _, data = counting(2, 3, 1)
    orders = [data.frames(dp.Pattern(2, slices)) for slices in ((0, 1), (1, 0))]
    assert [np.ravel(list(frames)).tolist() for frames in orders] == [
        [0, 3, 1, 4, 2, 5],
        [*range(6)],
    ]


def test_the_plan_can_choose_a_fixed_length():
    """The documented 'fixed_multiple' is refused."""
    frames = counting(11, 1)[1].frames("spectrum", limit=4)
    assert {len(batch) for batch in batches_of(frames, fixed_length=True)} == {4}


@pytest.mark.parametrize("axis", [0, 1])
def test_a_halo_on_one_side(axis):
    """Padding only before trims the result to nothing."""
    values, data = counting(6, 4)
    np.testing.assert_array_equal(data.frames("spectrum").map(abs, halo={axis: (2, 0)}), values)


def test_a_preview_with_chunk_and_step():
    """Only frames 1, 7 and 13 are read."""
    part = counting(20)[1].preview("2:end:6:3")
    assert part.compute().tolist() == [1, 2, 3, 7, 8, 9, 13, 14, 15]


def test_halos_follow_the_step_of_a_preview():
    """The first batch is 3 5 7 9 11, none of which was selected."""
    frames = counting(20, 1)[1].preview("4:20:2, :").frames("spectrum", 4)
    assert batches_of(frames, halo={0: 1}) == [[4, 4, 6, 8, 10, 12], [10, 12, 14, 16, 18, 18]]


def test_nothing_outside_a_preview_fills_a_halo_or_a_batch():
    """Filtering a crop differs from filtering a cropped copy."""
    frames = counting(20, 1)[1].preview("5:11, :").frames("spectrum", 4)
    seen = batches_of(frames, halo={0: 1}, fixed_length=True)
    assert seen == [[5, 5, 6, 7, 8, 9], [8, 9, 10, 10, 10, 10]]


@pytest.mark.parametrize("preview", ["0:15", "end", "-1"])
def test_a_preview_past_the_end_is_refused(preview):
    """The first two are accepted, and the third fails without saying why."""
    with pytest.raises(IndexError, match="the last element is 'end-1'"):
        counting(10)[1].preview(preview)


@pytest.mark.parametrize(
    ("preview", "index"), [("2:", np.s_[2:]), (":5", np.s_[:5]), ("::2", np.s_[::2])]
)
def test_a_preview_may_leave_fields_out(preview, index):
    """They raise SyntaxError."""
    values, data = counting(10)
    np.testing.assert_array_equal(data.preview(preview), values[index])


def test_a_numpy_integer_is_a_number_of_frames_and_has_a_limit():
    """It is taken for 'multiple', and a limit on a number is ignored."""
    _, data = counting(6, 1)
    assert batches_of(data.frames("spectrum", np.int32(3))) == [[0, 1, 2], [3, 4, 5]]
    assert batches_of(data.frames("spectrum", 3, limit=2)) == [[0, 1], [2, 3], [4, 5]]


def test_a_second_input_gets_what_it_asked_for():
    """A 'single' dataset can be handed eight frames."""
    values, data = counting(16, 3)
    single = data.frames("spectrum", "single")
    ranks = data.frames("spectrum").map(lambda batch, one: batch * 0 + one.shape, single)
    np.testing.assert_array_equal(ranks, np.full_like(values, 3))
    with pytest.raises(ValueError, match="ask for 1 and for 8"):
        data.frames("spectrum", 8).map(np.add, single)


def test_frame_numbers_do_not_drift():
    """Frames 5 6 7 are reported as 6 7 8."""
    frames = counting(5, 2, 1)[1].frames(dp.Pattern(2, slices=(0, 1)), 3)
    numbers = frames.map(lambda _, frame_numbers: frame_numbers, frame_numbers=True)
    assert numbers.compute().T.ravel().tolist() == list(range(10))


@pytest.mark.parametrize("asked", ["multiple", 1, 2])
@pytest.mark.parametrize("name", ["projection", "sinogram", "tangentogram"])
def test_axes_have_the_same_places_in_every_batch(name, asked):
    """Where a block has an axis depends on squeezing, and can be reported wrongly."""
    frames = counting(3, 5, 7)[1].frames(name, asked)
    shapes = frames.map(lambda batch: [batch.shape[1:]] * len(batch)).compute()
    assert set(map(tuple, shapes.tolist())) == {frames[0].shape}


def test_a_second_input_with_three_slice_axes_loses_no_frame():
    """Of 18 frames over the lengths (3, 3, 2), nine are read."""
    values, data = counting(18, 4)
    follower = counting(3, 3, 2, 4)[1].frames("spectrum")
    np.testing.assert_array_equal(data.frames("spectrum").map(np.add, follower), 2 * values)


@pytest.mark.parametrize("value", [1 + 2.0**-50, np.int64(2**62 + 1), np.complex128(1 + 2j)])
def test_results_keep_all_their_bits(value):
    """They pass through a float32 buffer."""
    result = (
        counting(4, 3, dtype="uint8")[1].frames("spectrum").map(lambda b: np.full(b.shape, value))
    )
    np.testing.assert_array_equal(result.compute(), np.full((4, 3), value), strict=True)


def test_a_run_after_a_failure_skips_no_call_even_past_16_bits():
    """A restart skips the first calls of every read, and counts calls in 16 bits."""
    values, data = counting(2**16 + 5, 1)
    faults = [40000]

    def flaky(frame):
        if faults and frame[0] == faults[0]:
            raise OSError(f"lost at {faults.pop()}")
        return frame

    with dask.config.set(scheduler="sync"):
        result = data.frames("spectrum", "single").map(flaky)
        with pytest.raises(OSError, match="lost at 40000"):
            result.compute()
        np.testing.assert_array_equal(result, values)


def test_slice_axis_leaves_the_pattern_alone():
    """It reorders the dataset's shared pattern for good."""
    values, data = counting(2, 3, 4)
    np.testing.assert_array_equal(data.frames("spectrum", slice_axis=0)[1], values[1, 0])
    np.testing.assert_array_equal(data.frames("spectrum")[1], values[0, 1])


def test_previews_and_settings_are_not_code():
    """Both go through eval, and a size that is a plain number becomes None."""
    _, data = counting(10, 2)
    with pytest.raises(ValueError, match="cannot read"):
        data.preview(["len('abc')", ":"])
    with dask.config.set({"daskproc.memory": "2**20"}), pytest.raises(ValueError, match="a size"):
        data.frames("spectrum")
    for size in 1048576, "1048576", "1MiB":
        with dask.config.set({"daskproc.memory": size}):
            assert data.frames("spectrum").plan.budget_bytes == 2**20


def test_batches_can_be_the_chunks_of_a_preview():
    """The rule that should keep a batch within a chunk never acts."""
    frames = counting(20, 1)[1].preview("2:end:6:3, :").frames("spectrum", 3)
    assert batches_of(frames) == [[1, 2, 3], [7, 8, 9], [13, 14, 15]]


def test_all_frames_count_when_work_is_spread():
    """Only the length of the first slice axis is scored."""
    with dask.config.set(num_workers=7):
        assert hollow(7, 10, 4).frames("spectrum").plan.frames_per_worker == 10


@pytest.mark.parametrize("extra", [{"halo": 400}, {"halo": {0: 30}}, {"temporaries": 100}])
def test_the_budget_counts_halos_and_temporaries(extra):
    """It counts neither."""
    with dask.config.set({"daskproc.memory": "16MiB"}):
        frames = hollow(100, 200, 200).frames("projection")
        frames.map(abs)
        with pytest.raises(BudgetError, match=r"raise daskproc\.memory to"):
            frames.map(abs, **extra)
