import itertools
import json
import threading

import dask
import dask.array as da
import numpy as np
import pytest

import daskproc as dp
from tests.frames.helpers import batches_of, counting
from tests.support import nothing_computed

pytestmark = pytest.mark.filterwarnings("ignore::daskproc.DaskprocWarning")

DIMS = ("angle", "y", "x")


def test_batches_as_savu_documents_them():
    frames = counting(10, 1)[1].frames("spectrum", 4)
    assert batches_of(frames) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert batches_of(frames, fixed_length=True)[-1] == [8, 9, 9, 9]
    frames = counting(8, 1)[1].frames("spectrum", 4)
    assert batches_of(frames, halo={0: 1}) == [[0, 0, 1, 2, 3, 4], [3, 4, 5, 6, 7, 7]]


def test_mapping_reads_nothing_and_calls_nothing_if_the_result_is_declared(phantom):
    with nothing_computed():
        frames = dp.open(phantom).frames("sinogram")
        assert frames.map(np.sqrt).dtype == np.float32
        assert frames.map(pytest.fail, dtype=bool, shape=5).shape == (24, 5)


def test_a_function_may_change_its_batch():
    values, data = counting(4, 3, 2)
    doubled = data.frames("projection").map(lambda batch: np.multiply(batch, 2, out=batch))
    for _ in range(2):
        np.testing.assert_array_equal(doubled, 2 * counting(4, 3, 2)[0])
    np.testing.assert_array_equal(values, counting(4, 3, 2)[0])


def test_labels_follow_where_they_still_hold():
    coords = {"angle": [0, 90], "y": [1, 2, 3], "x": [4, 5, 6, 7]}
    values, data = counting(2, 3, 4, dims=DIMS, coords=coords)
    sinograms = data.frames("sinogram")
    binned = sinograms.map(lambda batch: batch[..., ::2])
    assert (binned.dims, set(binned.coords)) == (DIMS, {"angle", "y"})
    np.testing.assert_array_equal(binned.frames("projection")[1], values[1, :, ::2])
    profiles = sinograms.map(np.sum, axis=1, dims="x")
    assert (profiles.dims, set(profiles.coords)) == (("y", "x"), {"y", "x"})
    volume = sinograms.map(lambda b: np.ones((len(b), 4, 4)), dims=("voxel_x", "voxel_z"))
    assert (volume.dims, set(volume.coords)) == (("voxel_x", "y", "voxel_z"), {"y"})


def test_sweeps_add_an_axis_each_with_the_first_varying_fastest():
    values, data = counting(2, 3, dims=("t", "x"))
    sweep = {"gain": [2, 3], "step": [np.sin, np.cos, np.tanh]}
    result = data.frames("spectrum").map(lambda b, gain, step: gain * step(b), sweep=sweep)
    assert result.dims == ("t", "x", "gain_params", "step_params")
    assert result.coords["gain_params"].tolist() == [2, 3]
    assert result.coords["step_params"].tolist() == ["sin", "cos", "tanh"]
    np.testing.assert_array_equal(result[..., 1, 2], 3 * np.tanh(values))
    np.testing.assert_array_equal(result.frames("spectrum")[2], 3 * np.sin(values[0]))


def test_a_sweep_keeps_the_widest_dtype_of_its_values():
    values, data = counting(2, 3)
    result = data.frames("spectrum").map(lambda b, gain: b * gain, sweep={"gain": [1, 1.5]})
    np.testing.assert_array_equal(result, values[..., None] * [1, 1.5])


def test_inputs_with_other_counts_pair_up_call_by_call():
    values, data = counting(10, 2, 3)
    gains, groups = counting(3, 2, 3)
    frames, each = data.frames("projection", 4), groups.frames("projection", "single")
    np.testing.assert_array_equal(frames.map(np.multiply, each), values * gains.repeat(4, 0)[:10])
    spread = each.map(lambda gain, batch: gain + batch.sum(0), frames)
    np.testing.assert_array_equal(spread, gains + np.add.reduceat(values, [0, 4, 8]))


def test_one_frame_or_a_dask_array_goes_to_every_call():
    values, data = counting(6, 2, 3)
    frames = data.frames("projection")
    for first in data[:1].frames("projection"), da.from_array(values[0], 1), values[0]:
        np.testing.assert_array_equal(frames.map(np.subtract, first), values - values[0])


def test_results_computed_together_share_their_calls():
    values, data = counting(8, 3)
    calls = itertools.count()

    def both(frame):
        next(calls)
        return frame + 1, frame.sum() > 20

    pair = data.frames("spectrum", "single").map(both, dtype=(int, bool), shape=(3, ()))
    shifted, is_bright = dask.compute(*(result.array for result in pair))
    np.testing.assert_array_equal(shifted, values + 1)
    np.testing.assert_array_equal(is_bright, values.sum(1) > 20)
    assert next(calls) == 8


@pytest.mark.parametrize("mode", ["mean", "median", "constant"])
def test_pad_modes_see_the_whole_axis(mode):
    values, data = counting(9, 2, dtype=float)
    extra = {"constant": -1}.get(mode, 0)
    earlier = data.frames("spectrum", 2).map(
        lambda batch: batch[:-3], halo={0: (3, 0)}, pad_mode=mode, pad_value=extra
    )
    options = {"constant_values": extra} if extra else {}
    np.testing.assert_array_equal(earlier, np.pad(values, [(3, 0), (0, 0)], mode, **options)[:-3])


def test_steps_in_two_patterns_through_scratch():
    values = np.random.default_rng(0).random((64, 64, 64))
    with dask.config.set({"daskproc.memory": "2MiB"}):
        first = dp.from_array(values).frames("projection").map(np.cumsum, axis=1)
        sinograms = first.frames("sinogram")
        assert sinograms.plan.scratch_bytes == values.nbytes
        np.testing.assert_array_equal(sinograms.map(np.cumsum, axis=1), values.cumsum(1).cumsum(0))


def test_an_argument_need_not_be_picklable_on_threads():
    values, data = counting(4, 3)
    result = data.frames("spectrum").map(lambda batch, _lock: batch, threading.Lock())
    np.testing.assert_array_equal(result, values)


@pytest.mark.parametrize(
    ("asked", "error", "where"),
    [
        ("single", ValueError("too dark"), "over frame 5"),
        (4, ZeroDivisionError("by zero"), "over frames 4 to 7"),
        (4, json.JSONDecodeError("odd", "", 0), "over frames 4 to 7"),
        (2, KeyError("gain"), "over frames 4 to 5"),
    ],
)
def test_an_exception_keeps_its_type_and_names_the_frames(asked, error, where):
    def fragile(batch):
        if (batch == 5).any():
            raise error
        return batch

    result = counting(12, 1)[1].frames("spectrum", asked).map(fragile, dtype=int, shape=1)
    with pytest.raises(type(error), match=f"while mapping fragile {where}"):
        result.compute()


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("abs", {}, "needs a function"),
        (lambda b: None, {}, "returned None"),
        (lambda b: b.sum(), {}, "one result for each"),
        (lambda b: b[:, :, : 1 + b[0, 0, 0] % 5], {}, "all must have one shape"),
        (lambda b: b[:, :1], {"shape": (3, 4)}, r"frames of shape \(1, 4\)"),
        (lambda b: b / 2, {"dtype": int}, "values that int64 cannot hold"),
        (lambda b: b * 100, {"dtype": "uint8"}, "values that uint8 cannot hold"),
        (lambda b: b * 1j, {"dtype": float}, "values that float64 cannot hold"),
        (lambda b: b if b.all() else b / 2, {}, "give map a dtype"),
        (lambda b: (b, b), {"dtype": int}, "a tuple of 2"),
        (np.ma.masked_array, {"dtype": int, "shape": (3, 4)}, "masked array"),
        (abs, {"dims": "x"}, "dims names the axes"),
        (abs, {"halo": -1}, "at least 0"),
        (abs, {"halo": {0: 1}, "pad_mode": "mirror"}, "use one of edge"),
        (abs, {"halo": 1, "pad_mode": "constant", "pad_value": np.nan}, "cannot hold"),
        (abs, {"pad_value": 1}, "needs pad_mode='constant'"),
        (abs, {"sweep": {"size": 3}}, "list of values"),
        (abs, {"sweep": {"size": [3]}, "size": 5}, "both given and swept"),
    ],
)
def test_bad_functions_and_arguments(function, options, message):
    with pytest.raises(dp.DaskprocError, match=message):
        counting(6, 3, 4)[1].frames("projection", 2).map(function, **options).compute()


def test_bad_inputs():
    _, data = counting(6, 3, 4, dims=DIMS)
    frames = data.frames("projection", 2)
    for other, message in [
        (data, r"\.frames\(pattern\)"),
        (data[:4].frames("projection"), "6 and 4 frames; to pair them"),
        (data[:4].frames("projection", 2), "3 and 2 calls"),
    ]:
        with pytest.raises(dp.DaskprocError, match=message):
            frames.map(np.add, other)
    with pytest.raises(ValueError, match="slice_axis='angle'"):
        data.frames("spectrum").map(abs, halo={"angle": 1})
