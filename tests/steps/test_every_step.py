"""The rules that `dp.step` promises, for every step that is registered."""

import astropy.utils.masked
import dask.array as da
import numpy as np
import pytest
import xarray
import yaml
from astropy.nddata import CCDData, NDDataArray
from numpy.testing import assert_array_equal

import daskproc as dp
from daskproc.steps import STEPS
from daskproc.tomo import savu
from tests.support import cli_here, nothing_computed

DIMS = ("angle", "y", "x")
ANGLES = np.arange(0, 180, 2.0)
_place = 25 + 8 * np.sin(np.radians(ANGLES + 30))[:, None, None]
_rod = np.sqrt(np.maximum(9**2 - (np.arange(48) - _place) ** 2, 0))
VALUES = (_rod + np.random.default_rng(0).random((90, 4, 48)) / 50).astype("f4")
HIDDEN = np.random.default_rng(1).random(VALUES.shape) < 0.01
COORDS = {"angle": ("angle", ANGLES, {"units": "degrees"}), "y": [5, 6, 7, 8], "run": 17}
BANDS = np.arange(48) % 3
COORDS["band"] = "x", BANDS
DEGREES = [ANGLES.tolist(), "degrees"]


def function(home, name, unlabelled=(), **arguments):
    """A step that takes any kind of array. One without labels also gets `unlabelled`."""

    def call(a):
        has_labels = isinstance(a, dp.Data | xarray.DataArray)
        return getattr(home, name)(a, **arguments | ({} if has_labels else dict(unlabelled)))

    return name, (call, arguments, True)


def method(name, call=None, **arguments):
    """A step that only `Data` has."""
    return name, (call or (lambda data: getattr(data, name)(**arguments)), arguments, False)


# For each step: a call of it, the same call's arguments in a pipeline, and whether it takes arrays.
TABLE = dict(
    [
        *(function(dp, name, q=30, axis=0) for name in ("percentile", "nanpercentile")),
        *(function(dp, name, q=[0.1, 0.6], axis=2) for name in ("quantile", "nanquantile")),
        *(function(dp, name, axis=0) for name in ("median", "nanmedian", "mad")),
        function(dp, "sigma_clipped_stats", axis=0, sigma=2),
        function(dp, "median_filter", size=3),
        function(dp, "percentile_filter", q=20, size=[1, 1, 5]),
        function(dp, "rolling_percentile", q=50, window=5, axis=0),
        function(dp, "grouped_percentile", {"by": BANDS}, q=50, by="band", axis=2),
        function(dp, "rescale", percentiles=[5, 95]),
        function(dp.tomo, "remove_zingers", threshold=0.005),
        function(dp.tomo, "remove_stripes", size=5),
        function(dp.tomo, "reconstruct", {"angles": DEGREES}, center=25),
        function(dp.tomo, "minus_log"),
        function(dp.tomo, "undistort", coefficients=[1, 0.002], center=[20, 1.5]),
        function(dp.tomo, "retrieve_phase", delta_beta=9, energy=20, distance=1, pixel_size=1e-6),
        function(savu, "savu_fresnel", ratio=10),
        function(savu, "savu_wavelet", level=1, order=2),
        function(savu, "savu_rotate", angle=2),
        function(savu, "savu_downsample", bin_size=4, mode="max", pattern="sinogram"),
        (
            "map_tiles",
            (
                lambda a: dp.map_tiles(np.sinc, a, tile=16, overlap=4),
                {"model": "numpy.sinc", "tile": 16, "overlap": 4},
                True,
            ),
        ),
        *(method(name, axis="angle") for name in ("sum", "mean", "std", "min", "max")),
        *(method(name, axis="x") for name in ("argmin", "argmax", "any", "all")),
        method("astype", dtype="float64"),
        method("bin", x=2),
        method("clip", min=0.01, max=3),
        method("drop_vars", names="angle"),
        method("filled", value=-1),
        method("preview", preview="0:20, :, :"),
        method("rename", x="column"),
        method("sel", angle=[4.0, 10.0]),
        method("transpose", lambda data: data.transpose("y", "x", "angle"), axes=[1, 2, 0]),
        method("select", lambda data: data[3:40:2, :, 7], index=["3:40:2", ":", 7]),
        method("real", lambda data: data.real),
        method("imag", lambda data: data.imag),
        method("where", valid=[[True], [False], [True], [True]]),
        method("concat", lambda data: dp.concat([data, data], "x"), others=["$input"], dim="x"),
        method("apply", lambda data: data.apply(np.sinc), function="numpy.sinc"),
        method("choose", lambda data: np.where(True, data, 2), operands=[True, "input", 2]),
        method("difference", lambda data: np.diff(data, axis=2), axis=2),
        method("round", lambda data: np.round(data, 1), decimals=1),
        method("nan_to_num", np.nan_to_num),
        method("subtract", lambda data: 1 - data, operands=[1, "input"]),
        method(
            "map",
            lambda data: data.frames("projection", "single").map(np.cumsum, axis=1),
            function="numpy.cumsum",
            **{"with": {"axis": 1}},
        ),
    ]
)
# These take or give something else than a stack of images, and have tests of their own below.
SPECIAL = {
    "find_center",
    "percentile5",
    "mask",
    "ufunc",
    "normalize",
    "projections",
    "flats",
    "darks",
    "savu_half_turn",  # which needs a whole turn, and is tested with Savu's lists
}
EVERY = pytest.mark.parametrize("name", TABLE)
FUNCTIONS = pytest.mark.parametrize("name", [name for name, row in TABLE.items() if row[2]])


def call(name, array):
    result = TABLE[name][0](array)
    return result[-1] if isinstance(result, tuple) else result


def labelled(values=VALUES):
    return dp.from_array(values, dims=DIMS, coords=COORDS)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return dp.save(labelled(), tmp_path_factory.mktemp("steps") / "scan.nxs")


def test_the_table_has_every_step():
    ufuncs = {name for name, value in vars(np).items() if isinstance(value, np.ufunc)}
    assert {step.name for step in STEPS.built_in()} - ufuncs == TABLE.keys() - ufuncs | SPECIAL


@FUNCTIONS
def test_each_kind_of_array_comes_back(name):
    wanted = call(name, VALUES)
    assert type(wanted) is np.ndarray
    in_memory = xarray.DataArray(VALUES, COORDS, DIMS)
    with nothing_computed():
        lazy = {
            da.Array: call(name, da.from_array(VALUES, (30, 3, 20))),
            dp.Data: call(name, labelled()),
            xarray.DataArray: call(name, in_memory.copy(data=da.from_array(VALUES, 30))),
        }
    assert isinstance(lazy[xarray.DataArray].data, da.Array)
    for kind, result in (*lazy.items(), (xarray.DataArray, call(name, in_memory))):
        assert isinstance(result, kind)
        assert_array_equal(result, wanted, strict=True)


@EVERY
def test_what_lies_under_a_mask_makes_no_difference(name):
    one, other = (
        call(name, labelled(np.ma.masked_array(np.where(HIDDEN, junk, VALUES), HIDDEN))).compute()
        for junk in (np.float32(-7), np.float32(1e6))
    )
    assert_array_equal(np.ma.getmaskarray(one), np.ma.getmaskarray(other))
    assert_array_equal(np.ma.filled(one, 0), np.ma.filled(other, 0))


@FUNCTIONS
@pytest.mark.parametrize("wrap", [astropy.utils.masked.Masked, NDDataArray])
def test_the_masks_of_other_libraries_count_as_numpys(name, wrap):
    values = np.where(HIDDEN, np.float32(1e6), VALUES)
    found, wanted = (
        call(name, wrap(values, mask=HIDDEN)),
        call(name, np.ma.array(values, mask=HIDDEN)),
    )
    assert_array_equal(np.ma.getmaskarray(found), np.ma.getmaskarray(wanted))
    assert_array_equal(np.ma.filled(found, 0), np.ma.filled(wanted, 0))


def test_the_advice_for_a_unit_keeps_the_mask():
    with pytest.raises(TypeError, match=r"in 'adu'.*np\.ma\.masked_array"):
        dp.percentile(CCDData(VALUES, unit="adu", mask=HIDDEN), 50)


@EVERY
def test_the_labels_of_an_untouched_axis_stay(name):
    result = call(name, labelled()).to_xarray()
    assert result["voxel_y" if name == "reconstruct" else "y"].values.tolist() == COORDS["y"]
    assert result["run"] == 17
    if "angle" in result.coords:
        assert result["angle"].units == "degrees"


@EVERY
def test_equal_expressions_are_one_node(name, file):
    one, other = (call(name, dp.open(file)) for _ in range(2))
    assert one.array.name == other.array.name


@EVERY
def test_a_pipeline_and_a_replay_give_the_values_of_the_call(name, file, tmp_path):
    arguments = TABLE[name][1] | ({"pick": 2} if name == "sigma_clipped_stats" else {})
    steps = [{name: arguments}, {"save": "result.zarr"}]
    (tmp_path / "one.yaml").write_text(yaml.safe_dump({"daskproc": 1, "steps": steps}))
    dp.run(tmp_path / "one.yaml", [file], tmp_path / "run")
    wanted = call(name, dp.open(file))
    assert [entry["step"] for entry in wanted.history[-2:]] == ["open", name]
    replay = cli_here("history", dp.save(wanted, tmp_path / "result.zarr"), "--pipeline")
    assert replay.returncode == 0, replay.stderr
    (tmp_path / "again.yaml").write_text(replay.stdout)
    dp.run(tmp_path / "again.yaml", [file], tmp_path / "replay")
    for folder in ("run", "replay"):
        found = dp.open(tmp_path / folder / "scan/result.zarr")
        assert found.dims == wanted.dims
        assert_array_equal(found.compute(), wanted.compute(), strict=True)


@FUNCTIONS
def test_a_whole_scan_is_taken_or_refused_in_words(name, phantom):
    scan = dp.tomo.open_scan(phantom)
    if name == "remove_zingers":
        assert isinstance(call(name, scan), dp.tomo.Scan)
    else:
        with pytest.raises(dp.DaskprocError, match="whole scan"):
            call(name, scan)


def test_a_number_is_found_of_each_kind_of_array():
    arrays = VALUES, da.from_array(VALUES), labelled(), labelled().to_xarray()
    assert {dp.tomo.find_center(array, angles=DEGREES) for array in arrays} == {25.0}


@pytest.mark.parametrize("name", ["normalize", "projections", "flats", "darks"])
def test_the_steps_on_a_whole_scan_are_replayed(name, phantom, tmp_path):
    scan = dp.tomo.remove_zingers(dp.tomo.open_scan(phantom), 100)
    wanted = dp.tomo.normalize(scan, bad_flats=[0]) if name == "normalize" else getattr(scan, name)
    assert [entry["step"] for entry in wanted.history] == ["open_scan", "remove_zingers", name]
    replay = cli_here("history", dp.save(wanted, tmp_path / "result.zarr"), "--pipeline")
    (tmp_path / "again.yaml").write_text(replay.stdout)
    (result,) = dp.run(tmp_path / "again.yaml", [phantom], tmp_path)
    assert_array_equal(dp.open(result.folder / "result.zarr"), wanted, strict=True)


def test_any_step_can_be_swept():
    swept = dp.median_filter(labelled(), sweep={"size": [3, 5]})
    assert swept.coords["size_params"].tolist() == [3, 5]
    assert_array_equal(swept[..., 1], dp.median_filter(VALUES, 5))


def test_a_step_on_a_whole_scan_can_be_swept(phantom, tmp_path):
    scan = dp.tomo.open_scan(phantom)
    swept = dp.tomo.remove_zingers(scan, sweep={"threshold": [10, 500]})
    clean = dp.tomo.normalize(swept, sweep={"average": ["mean", "median"]})
    assert clean.dims[3:] == ("threshold_params", "average_params")
    assert_array_equal(clean[..., 0, 1], dp.tomo.normalize(dp.tomo.remove_zingers(scan, 10)))
    replay = cli_here("history", dp.save(clean, tmp_path / "result.zarr"), "--pipeline")
    (tmp_path / "again.yaml").write_text(replay.stdout)
    (result,) = dp.run(tmp_path / "again.yaml", [phantom], tmp_path)
    assert_array_equal(dp.open(result.folder / "result.zarr"), clean)


def test_a_dataset_gives_a_dataset():
    array = xarray.DataArray(VALUES, COORDS, DIMS)
    dataset = xarray.Dataset(
        {"a": array, "b": array[:, 0, 0].drop_vars(["y", "band"]), "c": ("x", VALUES[0, 0])}
    )
    found = dp.percentile(dataset, 40, dim="angle").drop_vars("percentile")
    xarray.testing.assert_allclose(
        found, dataset.quantile(0.4, "angle").drop_vars("quantile").assign_coords(run=17)
    )
