"""The caller's own Dask arrays: any graph works, and its chunks never pile up."""

import dask
import dask.array as da
import numpy as np
import pytest

import daskproc as dp
from tests.engine.fakes import CUBE, PROJECTIONS, Census, slowly


@pytest.mark.parametrize(
    "step",
    [
        lambda a: a + 1,
        lambda a: a[::2, 1:].rechunk((2, 3)),
        lambda a: a.map_overlap(np.negative, 1, boundary="reflect"),
        lambda a: da.concatenate([a, da.from_array(np.ones((1, 8), "u2"))])[[5, 1, 40]],
        lambda a: a.map_blocks(np.add, a[:2].to_delayed(optimize_graph=False)[0, 0], dtype="u2"),
        lambda a: a.map_blocks(lambda block, top: block / top, top=a.max(), dtype=float),
        lambda a: dp.rescale(a, dtype="float32") + 1,
        lambda a: a.persist(),
    ],
)
def test_any_graph_can_be_read_in_two_passes(tmp_path, step):
    array = step(da.from_array(np.arange(320, dtype="u2").reshape(40, 8), (2, 8)))
    values, data = array.compute(), dp.from_array(array)
    saved = dp.open(dp.save(data - data.min(), tmp_path / "a.zarr"))
    np.testing.assert_array_equal(saved, values - values.min())


@pytest.mark.parametrize("optimize", [True, False])
def test_reads_wait_for_slow_operands(optimize):
    census = Census()
    image = da.from_delayed(dask.delayed(slowly)(np.ones((1, 800), "u2")), (1, 800), "u2")
    with dask.config.set({"daskproc.memory": "40kB", "num_workers": 2}):
        total = (dp.from_array(census.array(((1,) * 50, (800,)))) + image).array.sum()
        assert total.compute(optimize_graph=optimize) == 80_000
    assert census.most <= 12


def test_a_change_of_pattern_holds_no_chunks_and_serves_both_passes(scratch):
    census = Census()
    with dask.config.set({"daskproc.memory": "200kB", "num_workers": 2}):
        data = dp.from_array(census.array(((1,) * 48, (40,), (64,))))
        assert (data.frames("sinogram").array + 1).sum().compute() == 2 * CUBE.size
    assert len(census.made) == 48
    assert census.most <= 6


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda block: block / 2, "came out as float64"),
        (lambda block: block[:, :1], r"\(4, 1, 64\)"),
        (lambda block: np.ma.masked_less(block, 9000), "masked"),
    ],
)
def test_false_claims_are_refused(step, words):
    array = da.from_array(CUBE, PROJECTIONS).map_blocks(step, meta=CUBE[:0, :0, :0])
    with pytest.raises(dp.DaskprocError, match=words):
        dp.from_array(array).compute()


def test_chunks_beyond_the_budget_are_warned_of():
    with dask.config.set({"daskproc.memory": "16MiB", "num_workers": 2}):
        frames = dp.from_array(da.zeros((400, 256, 256), chunks=(100, -1, -1))).frames("projection")
        with pytest.warns(dp.DaskprocWarning, match="input's own chunks"):
            assert frames.plan.peak_bytes > 16 << 20
