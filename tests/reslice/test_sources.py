"""Every kind of source gives NumPy's values in any chunks, and decodes no more than it must."""

import functools
import pickle
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskproc.sources import (
    ArraySource,
    MemorySource,
    PointwiseSource,
    StoredSource,
    as_source,
    simplest,
)
from tests.reslice.fakes import CUBE, PROJECTIONS, SINOGRAMS, Census, CountingStore, slowly
from tests.support import python


@st.composite
def chunkings(draw, shape):
    def sizes(length):
        inner = draw(st.sets(st.integers(1, length - 1), max_size=3)) if length > 1 else ()
        return tuple(np.diff([0, *sorted(inner), length]).tolist())

    return tuple(map(sizes, shape))


@st.composite
def picks(draw, length):
    position = st.integers(0, length - 1)
    ranges = st.builds(range, position, st.integers(0, length), st.integers(1, 4))
    lists = st.lists(position, min_size=1, max_size=9).map(lambda p: simplest(np.array(p)))
    return draw(st.one_of(st.just(range(length)), ranges, lists, position))


def expected(values, chosen):
    kept = values[np.ix_(*(np.array(pick, int).reshape(-1) for pick in chosen))]
    return kept.reshape([len(pick) for pick in chosen if not isinstance(pick, int)])


@settings(max_examples=250)
@given(data=st.data())
def test_any_selection_in_any_chunks(scratch, data):
    shape = data.draw(st.lists(st.integers(1, 9), min_size=1, max_size=4).map(tuple))
    dtype = data.draw(st.sampled_from(["u1", ">i4", "c16"]))
    values = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    kind = data.draw(st.sampled_from(["memory", "dask", "file", "pointwise"]))
    if kind == "memory":
        source = MemorySource(values)
    elif kind == "dask":
        source = ArraySource(da.from_array(values, data.draw(chunkings(shape))))
    else:
        grain = tuple(data.draw(st.integers(1, length + 1)) for length in shape)
        source = StoredSource.whole(CountingStore(values, grain))
    if kind == "pointwise":
        operand = ArraySource(da.from_array(values[:1], 2))
        values = values + values[:1]
        source = PointwiseSource(np.add, source, (operand,), values.dtype)
    for _ in range(2):
        if values.size and values.ndim:
            chosen = tuple(data.draw(picks(length)) for length in values.shape)
            source, values = source.select(chosen), expected(values, chosen)
    chunks = data.draw(chunkings(values.shape))
    with dask.config.set({"daskproc.memory": data.draw(st.sampled_from([16, 400, 10**6]))}):
        array = source.to_dask(chunks)
    assert (array.chunks, array.dtype, source.shape) == (chunks, values.dtype, values.shape)
    np.testing.assert_array_equal(array.compute(scheduler="sync"), values)
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("grain", "memory", "method"),
    [
        ((1, 1, 1), "200kB", "direct reads"),
        ((8, 5, 64), "200kB", "direct reads"),
        ((1, 40, 64), "10MB", "a rechunk in memory"),
        ((1, 40, 64), "200kB", "scratch"),
        ((7, 16, 16), "200kB", "scratch"),
    ],
)
def test_a_change_of_pattern_decodes_once(scratch, grain, memory, method):
    store = CountingStore(CUBE, grain)
    source = StoredSource.whole(store)
    with dask.config.set({"daskproc.memory": memory}):
        route, array = source.route(SINOGRAMS), source.to_dask(SINOGRAMS)
    assert not store.decoded
    assert (route.method, route.scratch_bytes) == (method, CUBE.nbytes * (method == "scratch"))
    np.testing.assert_array_equal(array, CUBE)
    assert store.most_decodes() == 1


def test_chunks_out_of_step_with_the_file_decode_once(scratch):
    store = CountingStore(CUBE, (4, 40, 64))
    source = StoredSource.whole(store).select((range(2, 46), range(40), range(64)))
    with dask.config.set({"daskproc.memory": "1MB"}):
        np.testing.assert_array_equal(source.to_dask(((4,) * 11, (40,), (64,))), CUBE[2:46])
    assert store.most_decodes() == 1
    assert (source.layout.grain[0], source.layout.phase[0]) == (4, 2)


def test_one_sinogram_needs_no_scratch(scratch):
    source = StoredSource.whole(CountingStore(CUBE, (1, 40, 64))).select((range(48), 7, range(64)))
    assert source.route(((48,), (64,))).method == "direct reads"


def test_a_sparse_list_decodes_once_in_little_memory():
    store = CountingStore(CUBE, (24, 8, 64))
    frames = np.array([23, 0, 2, 47, 2])
    part = StoredSource.whole(store).select((frames, range(40), range(64)))
    np.testing.assert_array_equal(part.read(), CUBE[frames])
    assert store.most_decodes() == 1
    assert store.largest <= 24 * 8 * 64


def test_a_task_carries_only_its_own_positions():
    positions = np.random.default_rng(0).integers(0, 100, 100_000)
    source = StoredSource.whole(CountingStore(np.arange(100), (1,))).select((positions,))
    array = source.to_dask(((1000,) * 100,))
    assert len(pickle.dumps(array.dask[array.name, 0])) < positions.nbytes / 20


def test_numpy_input_is_never_copied():
    values = np.ones((1000, 2000))
    tracemalloc.start()
    source = as_source(values)
    whole = source.to_dask(((100,) * 10, (2000,)))
    listed = source.select((np.arange(1000)[::-1], range(2000))).to_dask(((10,) * 100, (2000,)))
    assert whole.sum().compute() == listed.sum().compute(scheduler="sync") == values.size
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 4
    assert whole.name == source.to_dask(whole.chunks).name


@pytest.mark.parametrize("optimize", [True, False])
def test_reads_wait_for_slow_operands(optimize):
    census = Census()
    image = da.from_delayed(dask.delayed(slowly)(np.ones((1, 8), "u2")), (1, 8), "u2")
    base = ArraySource(census.array(((1,) * 50, (8,))))
    source = PointwiseSource(np.add, base, (ArraySource(image),), np.dtype("u2"))
    total = source.to_dask(base.array.chunks).sum()
    assert total.compute(num_workers=2, optimize_graph=optimize) == 800
    assert census.most <= 4


def scale(block, factor):
    return block * factor


def test_fingerprints_follow_the_values():
    def step(factor=2, values=CUBE, frames=range(48), chunks=PROJECTIONS):
        made = ArraySource(da.from_array(values, chunks), ("copy", MemorySource(values)))
        source = PointwiseSource(functools.partial(scale, factor=factor), made, (), CUBE.dtype)
        return source.select((frames, range(40), range(64))).fingerprint()

    assert step() == step(values=np.asfortranarray(CUBE), chunks=SINOGRAMS)
    changed = [step(), step(3), step(values=CUBE[::-1]), step(frames=range(47))]
    assert len(set(changed)) == 4


def test_fingerprints_hold_across_processes_and_see_an_edited_function(phantom, tmp_path):
    script = (
        "import sys, daskproc, steps; from daskproc.sources import PointwiseSource;"
        "base = daskproc.open(sys.argv[1])[[5, 2, 3]]._source;"
        "print(PointwiseSource(steps.step, base, (), base.dtype).fingerprint())"
    )
    prints = []
    for factor in (2, 2, 3):
        (tmp_path / "steps.py").write_text(f"def step(block):\n    return block * {factor}\n")
        done = python("-B", "-c", script, phantom, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        prints.append(done.stdout)
    assert prints[0] == prints[1] != prints[2]
