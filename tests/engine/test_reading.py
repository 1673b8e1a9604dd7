"""Any part of any input comes out right under any budget, and no more is decoded than must be."""

import pickle
import tracemalloc
import warnings

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskproc as dp
from daskproc.errors import BudgetError
from tests.engine.fakes import CUBE, CountingStore
from tests.percentiles.samples import chunkings
from tests.support import examples


def indices(length):
    position = st.integers(0, length - 1)
    return st.slices(length) | st.lists(position, min_size=1, max_size=9) | position


@examples(200)
@given(draws=st.data())
def test_any_selection_in_any_pattern(scratch, draws):
    draw = draws.draw
    shape = tuple(draw(st.lists(st.integers(1, 24), min_size=2, max_size=3)))
    values = np.arange(np.prod(shape)).reshape(shape).astype(draw(st.sampled_from([">i4", "c16"])))
    kind = draw(st.sampled_from(["memory", "dask", "file", "map"]))
    if kind == "file":
        data = CountingStore(values, tuple(draw(st.integers(1, n + 1)) for n in shape)).data()
    else:
        data = dp.from_array(
            da.from_array(values, draw(chunkings(shape))) if kind == "dask" else values
        )
    if kind == "map":
        data = data.frames("spectrum", draw(st.sampled_from(["multiple", 2]))).map(np.positive)
    for _ in range(2):
        if values.size and values.ndim > 1:
            index = tuple(draw(indices(length)) for length in values.shape)
            data = data[index]
            for axis in reversed(range(len(index))):
                values = np.take(values, np.arange(values.shape[axis])[index[axis]], axis)
    memory = draw(st.sampled_from([30_000, 10**6]))
    with dask.config.set({"daskproc.memory": memory, "num_workers": 2}), warnings.catch_warnings():
        warnings.simplefilter("ignore", dp.DaskprocWarning)
        try:
            core = draw(st.integers(0, data.ndim - 1)) if data.ndim else None
            array = data.array if core is None else data.frames(dp.Pattern(core)).array
        except BudgetError:
            return
    np.testing.assert_array_equal(array.compute(scheduler="sync"), values)
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("storage_chunk", "memory", "route"),
    [
        ((1, 1, 1), "200kB", "direct reads"),
        ((8, 1, 64), "200kB", "direct reads"),
        ((1, 40, 64), "2MB", "a rechunk in memory"),
        ((1, 40, 64), "200kB", "scratch"),
        ((7, 16, 16), "200kB", "scratch"),
    ],
)
def test_a_change_of_pattern_decodes_once(scratch, storage_chunk, memory, route):
    store = CountingStore(CUBE, storage_chunk)
    with dask.config.set({"daskproc.memory": memory, "num_workers": 2}):
        frames = store.data().frames("sinogram")
    assert (frames.plan.route, frames.plan.scratch_bytes) == (
        route,
        CUBE.nbytes * (route == "scratch"),
    )
    assert not store.decoded
    np.testing.assert_array_equal(frames.array, CUBE)
    assert store.most_decodes() == 1


def test_batches_out_of_step_with_the_file_decode_once(scratch):
    store = CountingStore(CUBE, (4, 40, 64))
    with dask.config.set({"daskproc.memory": "600kB", "num_workers": 2}):
        np.testing.assert_array_equal(store.data()[2:46].frames("projection", 2).array, CUBE[2:46])
    assert store.most_decodes() == 1


def test_one_sinogram_needs_no_scratch(scratch):
    with dask.config.set({"daskproc.memory": "200kB", "num_workers": 2}):
        plan = CountingStore(CUBE, (1, 40, 64)).data()[:, 7:8].frames("sinogram").plan
    assert plan.route == "direct reads"


def test_a_sparse_list_decodes_once_in_little_memory():
    store, frames = CountingStore(np.tile(CUBE, (1, 10, 4)), (24, 8, 256)), [23, 0, 2, 47, 2]
    np.testing.assert_array_equal(store.data()[frames].compute(), store.values[frames])
    assert store.most_decodes() == 1
    assert store.largest <= 24 * 8 * 256


def test_small_frames_that_lie_close_are_read_together():
    store = CountingStore(np.arange(200_000, dtype="u2").reshape(-1, 2, 2), (1, 1, 1))
    reads, picked = [], np.random.default_rng(0).random(50_000) > 0.5
    store.read = lambda box: reads.append(box) or store.values[box]
    np.testing.assert_array_equal(store.data()[picked].compute(), store.values[picked])
    assert len(reads) < 10


def test_numpy_input_is_never_copied_nor_an_axis_listed():
    values = np.ones((1000, 2000))
    data, line = dp.from_array(values), dp.from_array(np.broadcast_to(1.0, 10**9))
    tracemalloc.start()
    with dask.config.set({"daskproc.memory": "4MB", "scheduler": "sync"}):
        assert data.array.sum().compute() == data[::-1].array.sum().compute() == values.size
    assert line[::-1][5:8].compute().tolist() == [1, 1, 1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 4


def test_a_result_is_the_callers_own():
    values = np.arange(6.0)
    dp.from_array(values).compute()[:] = 0
    assert values.sum() == 15


def test_a_long_chain_computes_and_pickles():
    data = dp.from_array(np.ones((4, 8, 8), "f4"))
    for _ in range(400):
        data = data.frames("projection").map(np.negative) + 0
    assert (pickle.loads(pickle.dumps(data)).compute() == 1).all()  # noqa: S301
    assert pickle.loads(pickle.dumps(data.array)).sum().compute() == 256  # noqa: S301
