"""What would give a wrong result in silence gives the right one, or an error."""

import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import daskproc as dp
from tests.support import cli_here

VALUES = np.random.default_rng(0).integers(1, 200, (4, 16, 16)).astype("u2")
GAP = np.broadcast_to((np.arange(16) >= 7) & (np.arange(16) < 9), VALUES.shape)


@pytest.fixture(autouse=True)
def _beside_a_scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("scan.npy", VALUES)


def run(*steps, scan="scan.npy", **options):
    lines = ["daskproc: 1", "steps:", *(f"  - {step}" for step in steps), "  - save: result.nxs"]
    Path("job.yaml").write_text("\n".join(lines))
    (result,) = dp.run("job.yaml", [scan], "out", **options)
    return dp.open(result.folder / "result.nxs").compute()


def with_a_gap(dtype):
    return dp.from_array(np.ma.masked_array(VALUES.astype(dtype), GAP)).frames(
        "projection", "single"
    )


@pytest.mark.parametrize("dtype", ["u2", "f4"])
@pytest.mark.parametrize(
    "function",
    [
        lambda frame: ndimage.uniform_filter(frame.astype("f4"), 3),
        lambda frame: ndimage.maximum_filter(frame, 3),
        lambda frame: ndimage.minimum_filter(frame, 3),
        lambda frame: ndimage.median_filter(frame, 3),
    ],
)
def test_no_unmasked_result_rests_on_a_masked_pixel(function, dtype):
    found = with_a_gap(dtype).map(function).compute()
    assert not found.mask[:, :, :6].any()
    for hidden in (1, 100, 199):
        wanted = np.stack(list(map(function, np.where(GAP, hidden, VALUES).astype(dtype))))
        assert_allclose(found.compressed(), wanted[~found.mask], 1e-5)


def test_a_function_can_take_the_mask_apart():
    def mean_of_rows(frame, mask):
        assert type(frame) is np.ndarray
        return frame.sum(axis=1) / (~mask).sum(axis=1)

    found = with_a_gap("f8").map(mean_of_rows, pass_mask="mask").compute()
    assert_allclose(found, np.ma.masked_array(VALUES, GAP).mean(axis=2))


@pytest.mark.parametrize("trimmed", [0, 1, 3, 4])
def test_a_halo_that_is_trimmed_in_part_never_shifts_the_frames(trimmed):
    inner = slice(trimmed, 24 - trimmed)
    try:
        found = dp.open("scan.npy").frames("projection").map(lambda b: b[:, inner, inner], halo=4)
    except dp.DaskprocError:
        assert 0 < trimmed < 4
    else:
        assert_array_equal(found, VALUES)


def test_every_key_under_with_reaches_the_function():
    found = run("map: {function: numpy.cumsum, with: {axis: 0, dtype: float32}}")
    assert_array_equal(found, np.cumsum(VALUES, 1, "f4"), strict=True)


def test_a_named_result_reaches_a_mapped_function(phantom):
    found = run(
        "normalize: {minus_log: true}",
        "find_center: {name: center}",
        "map: {function: numpy.full_like, pattern: sinogram, with: {fill_value: $center}}",
        scan=phantom,
    )
    center = dp.tomo.find_center(dp.tomo.normalize(dp.tomo.open_scan(phantom), minus_log=True))
    assert (found == center).all()


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (["median_filter: {name: Smoothing, size: 3}"], "line 3.*goes nowhere"),
        (
            ["mean: {name: level}", "negative: {from: $input}", "abs: {from: $input}"],
            "goes nowhere",
        ),
        (["multiply: 1,5"], "1,5"),
        (["median_filter: 3", "rolling_percentile: {q: 50, axis: 0, window: 3x}"], "3x"),
    ],
)
def test_a_mistake_in_a_pipeline_is_named_before_anything_is_written(steps, words):
    with pytest.raises(dp.DaskprocError, match=words):
        run(*steps)
    assert not Path("out").exists()


def test_a_step_after_the_last_output_is_an_error():
    Path("job.yaml").write_text("daskproc: 1\nsteps: [{save: a.nxs}, {median_filter: 3}]")
    with pytest.raises(dp.DaskprocError, match="no save or export comes after it"):
        dp.run("job.yaml", ["scan.npy"], "out")


@pytest.mark.parametrize(
    "number", [np.int32(100), np.float32(0.1), np.float64(0.1), 0.1, 100, np.uint8(7), 1j, np.inf]
)
def test_a_replay_keeps_the_type_of_a_number(number):
    wanted = dp.open("scan.npy") - number
    Path("again.yaml").write_text(
        cli_here("history", dp.save(wanted, "a.zarr"), "--pipeline").stdout
    )
    dp.run("again.yaml", ["scan.npy"], "out")
    assert_array_equal(dp.open("out/scan/a.zarr"), wanted, strict=True)


@pytest.mark.parametrize(
    ("step", "before", "after"),
    [
        ("select: {index: [%s]}", [0, 1, 3], [0, 2, 3]),
        ("multiply: {operands: [input, %s]}", [1] * 16, [1] * 15 + [2]),
        ("save: {path: tiffs/, pattern: %s}", "projection", "sinogram"),
        ("save: {path: a.ome.zarr, levels: %s}", 1, 2),
        ("export: {path: a.mindrecord, widen: %s}", "false", "true"),
        ("export: {path: a.parquet, sample: random, seed: %s}", 1, 2),
    ],
)
def test_an_output_of_other_steps_is_not_skipped(step, before, after):
    run(step % (before,))
    run(step % (before,), skip_existing=True)
    with pytest.raises(dp.DaskprocError, match="exists, but"):
        run(step % (after,), skip_existing=True)
    with pytest.warns(dp.DaskprocWarning, match="making .* again"):
        run(step % (after,), skip_existing=True, overwrite=True)


def test_trials_in_two_threads_leave_the_warning_filters_alone():
    def overlapping(batch, arrived, may_leave):
        arrived.set()
        may_leave.wait(30)
        return batch

    def trial(*events):
        frames.map(lambda batch: overlapping(batch, *events))

    frames = dp.open("scan.npy").frames("projection")
    frames.map(np.negative)
    before = list(warnings.filters)
    first_is_in, second_is_in, first_has_left = (threading.Event() for _ in range(3))
    first = threading.Thread(target=trial, args=(first_is_in, second_is_in))
    second = threading.Thread(target=trial, args=(second_is_in, first_has_left))
    first.start()
    first_is_in.wait(30)
    second.start()
    first.join()
    first_has_left.set()
    second.join()
    assert warnings.filters == before
