"""Steps, readers and output formats of other packages, and of files beside a pipeline."""

import importlib
import os
import shutil
import sys
from pathlib import Path

import dask.array as da
import distributed
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import daskproc as dp
from tests.support import LOOPBACK, ROOT, cli, cli_here, python, snapshot

VALUES = np.random.default_rng(0).random((20, 3, 8)).astype("f4") + np.arange(20)[:, None, None]
EXAMPLE = ROOT / "examples/plugin"
PIPELINE = """
daskproc: 1
{plugins}
steps:
  - remove_trend: {{order: 2}}
  - contrast: {{percent: 5}}
  - save: result.rawj
"""


def wanted():
    numbers = np.arange(20)
    drifts = [
        np.polyval(np.polyfit(numbers, row.mean(1), 2), numbers) for row in VALUES.swapaxes(0, 1)
    ]
    level = VALUES - np.transpose(drifts)[:, :, None]
    return np.clip(level, *np.percentile(level, [5, 95]))


def read_raw(path):
    header, _, values = Path(path).read_bytes().partition(b"\n")
    dtype = "f4" if b"f4" in header.partition(b"dtype")[2] else "f8"
    return np.frombuffer(values, dtype).reshape(VALUES.shape)


@pytest.fixture(autouse=True)
def _beside_a_scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header = b'{"dtype": "<f4", "shape": [20, 3, 8]}\n'
    Path("scan.rawj").write_bytes(header + VALUES.astype("<f4").tobytes())
    shutil.copy(EXAMPLE / "daskproc_raw.py", "mine.py")
    Path("files.yaml").write_text(PIPELINE.format(plugins="plugins: [mine.py]"))
    Path("installed.yaml").write_text(PIPELINE.format(plugins=""))


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a Python that has the example installed, and a plugin that is broken."""
    folder = tmp_path_factory.mktemp("plugins")
    source, site = shutil.copytree(EXAMPLE, folder / "source"), folder / "site"
    options = "--no-deps", "--no-index", "--no-build-isolation", "--target", site
    done = python("-m", "pip", "install", *options, source)
    assert done.returncode == 0, done.stderr
    (site / "broken.py").write_text("import a_library_that_is_missing")
    (info := site / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[daskproc.plugins]\nshaky = broken\n")
    paths = filter(None, [str(site), os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


def test_the_installed_example_runs_beside_a_broken_plugin(installed):
    done = cli("run", "installed.yaml", "scan.rawj", "-o", "out", env=installed)
    assert done.returncode == 0, done.stderr
    assert_allclose(read_raw("out/scan/result.rawj"), wanted(), atol=1e-5)
    listed = cli("steps", env=installed)
    assert "remove_trend(order=1)  [daskproc_raw]" in listed.stdout
    assert "shaky" in listed.stderr


def test_a_step_that_is_not_found_names_the_broken_plugin(installed):
    Path("other.yaml").write_text("daskproc: 1\nsteps: [denoise, {save: a.zarr}]")
    done = cli("run", "other.yaml", "scan.rawj", "-o", "out", env=installed)
    assert done.returncode != 0
    assert "shaky" in done.stderr
    assert "a_library_that_is_missing" in done.stderr


def test_a_file_beside_a_pipeline_works_on_a_cluster_that_lacks_it():
    with distributed.Client(n_workers=1, threads_per_worker=2, **LOOPBACK):
        dp.run("files.yaml", ["scan.rawj"], "out")
    assert_allclose(read_raw("out/scan/result.rawj"), wanted(), atol=1e-5)
    with pytest.raises(dp.DaskprocError, match="no step 'remove_trend'"):
        dp.run("installed.yaml", ["scan.rawj"], "out")


def test_a_change_to_a_plugin_or_to_its_input_is_noticed():
    def run():
        return dp.run("files.yaml", ["scan.rawj"], "out", resume=True)[0].status

    assert [run(), run()] == ["done", "skipped"]
    source = Path("mine.py").read_bytes()
    Path("mine.py").write_bytes(source.replace(b"100 - percent", b"99 - percent"))
    with pytest.raises(dp.DaskprocError, match="exists, but"):
        run()
    Path("mine.py").write_bytes(source)
    assert run() == "skipped"
    Path("scan.rawj").write_bytes(Path("scan.rawj").read_bytes()[:-1] + b"\0")
    with pytest.raises(dp.DaskprocError, match="an input has changed"):
        run()


def test_a_plugins_history_is_replayed_until_its_file_changes():
    Path("files.yaml").write_text(Path("files.yaml").read_text().replace(".rawj", ".zarr"))
    dp.run("files.yaml", ["scan.rawj"], "out")
    Path("again.yaml").write_text(cli_here("history", "out/scan/result.zarr", "--pipeline").stdout)
    dp.run("again.yaml", ["scan.rawj"], "again")
    assert_array_equal(dp.open("again/scan/result.zarr"), dp.open("out/scan/result.zarr"))
    Path("mine.py").write_text(Path("mine.py").read_text() + "\n")
    assert "has changed" in cli_here("history", "out/scan/result.zarr", "--pipeline").stderr


def test_a_plugin_file_that_fails_is_named_before_any_work():
    Path("mine.py").write_text("1 / 0")
    with pytest.raises(dp.DaskprocError, match=r"mine\.py did not load: ZeroDivisionError"):
        dp.run("files.yaml", ["scan.rawj"], "out")
    assert not os.path.exists("out")


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for registry in dp.plugins._registries:  # so that other tests do not see the plugin
        registry.built_in()
        monkeypatch.setattr(registry, "_items", dict(registry._items))
    yield __import__("daskproc_raw")
    del sys.modules["daskproc_raw"]


def test_a_step_gives_back_each_kind_and_keeps_masks(example):
    plain = example.remove_trend(VALUES)
    assert type(plain) is np.ndarray
    for array in (da.from_array(VALUES, 2), xarray.DataArray(VALUES), dp.from_array(VALUES)):
        result = example.remove_trend(array)
        assert type(result) is type(array)
        assert_array_equal(result, plain)
    hidden = VALUES > 18.9
    masked = example.contrast(np.ma.masked_array(VALUES, hidden), percent=10)
    assert_array_equal(masked.mask, hidden)
    assert_allclose(masked.max(), np.percentile(VALUES[~hidden], 90), 1e-6)
    assert example.contrast(dp.open("scan.rawj")).history[-1]["step"] == "contrast"


def test_a_plugins_files_are_protected_like_ours(example, tmp_path):
    dp.save(dp.open("scan.rawj") * 2, "copy.rawj")
    before = snapshot(tmp_path)
    with pytest.raises(FileExistsError, match="would change the input"):
        dp.save(dp.open("copy.rawj") + 1, "copy.rawj", overwrite=True)
    with pytest.raises(FileExistsError, match="never replaced"):
        dp.save(VALUES, "scan.rawj", overwrite=True)
    with pytest.raises(ValueError, match="cannot hold a mask"):
        dp.save(np.ma.masked_less(VALUES, 1), "copy.rawj", overwrite=True)
    assert snapshot(tmp_path) == before
    assert_array_equal(dp.open(dp.save(VALUES + 1, "copy.rawj", overwrite=True)), VALUES + 1)


def test_a_file_that_changes_after_opening_is_not_read(example):
    data = dp.open("scan.rawj")
    Path("scan.rawj").write_bytes(Path("scan.rawj").read_bytes() + b"more")
    with pytest.raises(dp.DaskprocError, match="changed"):
        data.compute()


def test_a_second_file_of_a_writer_is_not_dropped_in_silence():
    Path("pair.py").write_text(
        "import daskproc as dp\n"
        "@dp.writer('.hdr')\n"
        "def write(path, data):\n"
        "    path.write_text(str(data.shape))\n"
        "    data.compute().tofile(path.with_suffix('.img'))\n"
    )
    Path("pair.yaml").write_text("daskproc: 1\nplugins: [mine.py, pair.py]\nsteps: [save: a.hdr]")
    with pytest.raises(dp.DaskprocError, match=r"also made a\.img"):
        dp.run("pair.yaml", ["scan.rawj"], "out")
    assert not Path("out/scan/a.hdr").exists()


def test_no_pipeline_is_given_once_a_mapped_function_has_changed(tmp_path, monkeypatch):
    Path("doubling.py").write_text("def double(batch): return 2 * batch")
    monkeypatch.syspath_prepend(tmp_path)
    np.save("a.npy", VALUES)
    double = importlib.import_module("doubling").double
    dp.save(dp.open("a.npy").frames("projection").map(double), "a.zarr")
    assert "doubling.double" in cli_here("history", "a.zarr", "--pipeline").stdout
    Path("doubling.py").write_text("def double(batch): return 3 * batch")
    assert "has changed" in cli_here("history", "a.zarr", "--pipeline").stderr


def test_no_pipeline_is_given_once_a_module_that_a_plugin_imports_has_changed(monkeypatch):
    Path("gains.py").write_text("GAIN = 2")
    Path("gaining.py").write_text(
        "import daskproc as dp\n"
        "from gains import GAIN\n"
        "@dp.step\n"
        "def gain(data): return data * GAIN\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    np.save("a.npy", VALUES)
    Path("gain.yaml").write_text("daskproc: 1\nplugins: [gaining.py]\nsteps: [gain, save: a.zarr]")
    dp.run("gain.yaml", ["a.npy"], "out")
    assert "- gain" in cli_here("history", "out/a/a.zarr", "--pipeline").stdout
    Path("gains.py").write_text("GAIN = 30")
    assert "gains.py, which has" in cli_here("history", "out/a/a.zarr", "--pipeline").stderr
