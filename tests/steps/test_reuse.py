"""Earlier work is used again only if nothing that it rests on has changed."""

import functools
import importlib
import os
import sys
import textwrap
import threading
import types

import dask.array as da
import h5py
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

import daskproc as dp
from tests.support import python

VALUES = np.random.default_rng(0).integers(1, 1000, (12, 6, 5)).astype("u2")
SETTINGS = {"gain": 2}
DARKS = VALUES


@pytest.fixture(autouse=True)
def _in_a_folder_with_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEST_GAIN", "1")
    np.save("a.npy", VALUES)
    zarr.create_array("a.zarr", data=VALUES, chunks=(1, 6, 5))
    os.mkdir("tiffs")
    for number, frame in enumerate(VALUES):
        tifffile.imwrite(f"tiffs/{number:02}.tif", frame)
    with h5py.File("values.h5", "w") as file:
        file["data"] = VALUES
    with h5py.File("master.h5", "w") as file:
        file["data"] = h5py.ExternalLink("values.h5", "data")


def is_reused(before, after):
    """Whether the finished output of `before` is taken for that of `after`. Each is a function."""
    dp.save(before(), "out.zarr", resume=True)
    try:
        dp.save(data := after(), "out.zarr", resume=True)
    except FileExistsError:
        return False
    assert_array_equal(dp.open("out.zarr").compute(), data.compute())
    return True


def mapped(function, **keywords):
    return dp.open("a.npy").frames("projection").map(function, **keywords)


def scaled(batch, gain=1):
    return batch * gain


def by_settings(batch):
    return batch * SETTINGS["gain"]


def first_dark():
    return DARKS[0]


def by_name(batch):
    return batch * globals()["SETTINGS"]["gain"]


def by_environment(batch):
    return batch * int(os.environ["TEST_GAIN"])


def with_gain(gain):
    return lambda batch: batch * gain


class Gain:
    def __init__(self, gain):
        self.gain = gain

    def __call__(self, batch):
        return batch * self.gain


def large_with_one(value):
    weights = np.ones((300, 1000))
    weights[150, 500] = value
    return weights


# Each makes another result of the argument 3 than of 2.
EXPRESSIONS = {
    "argument": lambda n: dp.median_filter(dp.open("a.npy"), 2 * n - 1),
    "type of a number": lambda n: dp.open("a.npy") * (np.float32(0.1) if n == 2 else 0.1),
    "one of many positions": lambda n: dp.open("a.npy")[[0] * 50 + [n] + [0] * 50],
    "array": lambda n: dp.from_array(VALUES * n),
    "dask array": lambda n: da.from_array(VALUES * n, name="always the same"),
    "mask": lambda n: dp.open("a.npy").where(VALUES % n == 0),
    "coordinate": lambda n: dp.from_array(VALUES, dims="abc", coords={"a": np.arange(12) * n}),
    "attribute": lambda n: dp.from_array(VALUES, attrs={"units": "m" * n}),
    "keyword": lambda n: mapped(scaled, gain=n),
    "large keyword": lambda n: mapped(lambda b, w: b * w.max(), w=large_with_one(n)),
    "partial": lambda n: mapped(functools.partial(scaled, gain=n)),
    "closure": lambda n: mapped(with_gain(n)),
    "object": lambda n: mapped(Gain(n)),
    "method": lambda n: mapped(Gain(n).__call__),
    "code": lambda n: mapped((lambda batch: batch + 1) if n == 2 else (lambda batch: batch - 1)),
    "environment": lambda n: os.environ.update(TEST_GAIN=str(n)) or mapped(by_environment),
    "global by its name": lambda n: SETTINGS.update(gain=n) or mapped(by_name),
    "global": lambda n: SETTINGS.update(gain=n) or mapped(by_settings),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
@pytest.mark.parametrize("later", [2, 3])
def test_an_output_stands_only_for_an_equal_expression(name, later):
    make = EXPRESSIONS[name]
    assert is_reused(lambda: make(2), lambda: make(later)) == (later == 2)


def change_values_h5():
    with h5py.File("values.h5", "r+") as file:
        file["data"][3, 0, 0] = 0


def change_keeping_the_time():
    status = os.stat("a.npy")
    np.save("a.npy", VALUES + 1)
    os.utime("a.npy", ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "a.npy": change_keeping_the_time,
    "a.zarr": lambda: zarr.open("a.zarr").__setitem__((3, 0, 0), 0),
    "tiffs": lambda: tifffile.imwrite("tiffs/05.tif", VALUES[0]),
    "master.h5": change_values_h5,
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_any_file_of_an_input_is_noticed(name):
    assert is_reused(lambda: dp.open(name), lambda: dp.open(name))
    CHANGES[name]()
    with pytest.raises(FileExistsError, match="an input has changed"):
        dp.save(dp.open(name), "out.zarr", resume=True)


def test_a_change_to_a_helper_in_the_functions_module_is_noticed(monkeypatch):
    def from_module(gain):
        source = f"def helper(b): return b * {gain}\ndef function(b): return helper(b)\n"
        module = types.ModuleType("mine")
        monkeypatch.setitem(sys.modules, "mine", module)
        exec(source, vars(module))
        return mapped(module.function)

    assert not is_reused(lambda: from_module(2), lambda: from_module(3))


# The ways in which the function `lab.steps.function` can come by the module `lab.gains`.
IMPORTS = {
    "at the top": "import lab.gains\ndef function(b, _): return b * lab.gains.GAIN",
    "in the body": "def function(b, _):\n import lab.gains as g\n return b * g.GAIN",
    "relative": "def function(b, _):\n from .gains import GAIN\n return b * GAIN",
    "relative module": "def function(b, _):\n from . import gains\n return b * gains.GAIN",
    "argument": "def function(b, gains): return b * gains.GAIN",
}


@pytest.mark.parametrize("way", IMPORTS)
@pytest.mark.parametrize("later", [2, 3])
def test_a_change_to_another_module_of_the_users_is_noticed(tmp_path, monkeypatch, way, later):
    def as_a_new_process_would(gain):
        (tmp_path / "lab/gains.py").write_text(f"GAIN = {gain}")
        forget_modules()
        function = importlib.import_module("lab.steps").function
        gains = importlib.import_module("lab.gains") if way == "argument" else None
        # With a dtype and a shape, no trial call runs the function's imports.
        return mapped(function, dtype="u2", shape=(6, 5), **{"gains" if gains else "_": gains})

    def forget_modules():
        for name in ("lab", "lab.steps", "lab.gains"):
            sys.modules.pop(name, None)

    os.mkdir("lab")  # it has no __init__.py
    (tmp_path / "lab/steps.py").write_text(IMPORTS[way])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    reused = is_reused(lambda: as_a_new_process_would(2), lambda: as_a_new_process_would(later))
    forget_modules()
    assert reused == (later == 2)


def test_a_change_to_a_zarr_array_that_a_function_holds_is_noticed():
    def less_dark():
        darks = zarr.open("a.zarr")
        return mapped(lambda batch: batch - darks[3])

    assert is_reused(less_dark, less_dark)
    CHANGES["a.zarr"]()
    with pytest.raises(FileExistsError, match="an input has changed"):
        dp.save(less_dark(), "out.zarr", resume=True)


def test_a_file_that_only_a_helper_reads_is_not_replaced(monkeypatch):
    dp.save(VALUES, "darks.zarr")
    monkeypatch.setitem(globals(), "DARKS", zarr.open("darks.zarr"))
    with pytest.raises(FileExistsError, match="would change the input"):
        dp.save(mapped(lambda batch: batch - first_dark()), "darks.zarr", overwrite=True)


@pytest.mark.filterwarnings("ignore:.*will start again")
def test_ufuncs_of_two_functions_with_one_name_differ():
    def through_ufunc(gain):
        ufunc = np.frompyfunc(with_gain(gain), 1, 1)
        return mapped(lambda batch: ufunc(batch).astype(float))

    assert not is_reused(lambda: through_ufunc(2), lambda: through_ufunc(3))


def test_what_has_no_fingerprint_is_never_reused():
    def guarded(batch):
        with lock:
            return batch + 1

    lock = threading.Lock()
    with pytest.warns(dp.DaskprocWarning, match="will start again.*lock"):
        dp.save(mapped(guarded), "out.zarr", resume=True)
    with pytest.raises(FileExistsError, match="no telling"):
        dp.save(mapped(guarded), "out.zarr", resume=True)


def test_another_process_has_the_same_fingerprint():
    script = """
    import os, daskproc as dp
    names = {"b", "a", "c"}
    def shifted(batch):
        return batch + len(names)
    data = dp.rescale(dp.open("tiffs").frames("projection").map(shifted))
    print(os.stat(dp.save(data, "out.nxs", resume=True)).st_mtime_ns)
    """
    runs = [
        python("-c", textwrap.dedent(script), env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    assert runs[0].stdout == runs[1].stdout != "", runs[1].stderr


def test_limits_follow_an_array_that_changes():
    values = VALUES.astype("f4")
    rescaled = dp.rescale(dp.from_array(values), (0, 100))
    first = rescaled.compute()
    values *= 1024
    assert_array_equal(rescaled.compute(), first)


def test_a_job_that_starts_later_records_its_inputs_as_they_are_then():
    values = VALUES.copy()
    job = dp.save(dp.from_array(values), "out.zarr", resume=True, compute=False)
    values += 1
    job.compute()
    with pytest.raises(FileExistsError, match="an input has changed"):
        dp.save(dp.from_array(VALUES), "out.zarr", resume=True)


def test_equal_maps_call_their_function_once(tmp_path):
    def noting(batch, frame_numbers):
        with open(tmp_path / "log", "a") as log:
            print(*frame_numbers, file=log)
        return batch

    options = {"frame_numbers": True, "dtype": "u2", "shape": (6, 5)}
    assert_array_equal(mapped(noting, **options) + mapped(noting, **options), 2 * VALUES)
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(12))


def test_two_draws_of_random_numbers_stay_two():
    def noisy(batch):
        return np.random.default_rng().random(batch.shape)

    assert (mapped(noisy) != mapped(noisy)).all().compute()


@pytest.mark.parametrize("output", ["out.nxs", "out/", "out.mindrecord", "out.parquet"])
def test_outputs_record_what_the_job_found(phantom, output):
    clean = dp.tomo.normalize(dp.tomo.open_scan(phantom), minus_log=True)
    volume = dp.tomo.reconstruct(clean)
    greys = dp.rescale(volume, (1, 99))
    if output in ("out.nxs", "out/"):
        history = dp.open(dp.save(greys, output)).history
    else:
        history = dp.write_records(output, {"image": greys}).history
    found = {key: value for entry in history for key, value in entry.get("found", {}).items()}
    assert found["center"] == dp.tomo.find_center(clean)
    np.testing.assert_allclose(found["limits"], np.percentile(volume.compute(), [1, 99]), 1e-6)
