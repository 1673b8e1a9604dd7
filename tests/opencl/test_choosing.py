"""Settings, `auto`, `daskproc devices`, and processes that lack or share devices."""

import json
import os
import subprocess
import sys

import dask
import numpy as np
import pytest

import daskproc as dp
from daskproc.backends import GPU_JOB, BackendChoice
from daskproc.backends.sorting import SortingBackend
from tests.opencl.faults import wrong_when
from tests.percentiles.samples import sample
from tests.support import cli, need, not_on_windows, python

MEDIAN = "import daskproc as dp; print(dp.median([1.0, 5.0, 3.0], backend='opencl'))"
NO_PYOPENCL = "import sys; sys.modules['pyopencl'] = None; "


def device_for(setting):
    with dask.config.set({"daskproc.opencl.device": setting}):
        return BackendChoice("opencl", 1).resolve(np.dtype("f4")).template.device


def test_a_device_is_set_by_number_type_or_name():
    device = device_for(None)
    for setting in (device.number, f" {device.number}", device.kind.upper(), "auto", ""):
        assert device_for(setting).kind == device.kind
    assert device_for(device.number) is device
    assert device_for(device.name[2:].swapcase()).name == device.name
    for setting in (99, "abacus"):
        with pytest.raises(dp.DaskprocError, match=f"'{setting}', but there is only device 0"):
            device_for(setting)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("opencl", "gpu"),
        ("opencl.devise", 0),
        ("opencl.kernels", "fpga"),
        ("opencl.tuning", 0),
        ("opencl.tuning", 1.5),
        ("opencl.tuning", {"long": 64}),
        ("opencl.max_buffer", "lots"),
        ("opencl.max_buffer", 100),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with dask.config.set({f"daskproc.{name}": value}), pytest.raises(ValueError, match=name):
        dp.median([1.0], backend="opencl")


class CountingHost(SortingBackend):
    tile_bytes, calls = 1 << 16, 0

    def select(self, slices, ranks):
        self.calls += 1
        return super().select(slices, ranks)


@pytest.fixture
def host_calls(afresh, monkeypatch):
    """A function that says how many of two tiles `auto` gives to the host.

    The device runs the GPU's kernels, and is made to seem `gain` times as fast as one core.
    """
    from daskproc.backends.opencl import auto, tuning

    def count(gain, cores=1, rows=4000):
        def best_time(run):
            if isinstance(run.args[0], CountingHost):
                return gain
            run()
            return 1.0

        monkeypatch.setattr(tuning, "best_time", best_time)
        monkeypatch.setattr(dask.system, "CPU_COUNT", cores)
        monkeypatch.setattr(auto, "process_slot", lambda: 0)
        monkeypatch.setattr("daskproc.backends.simd.backend.NumbaBackend", CountingHost)
        tile = sample("any bits", (rows, 21), "u1")
        with dask.config.set({"daskproc.opencl.kernels": "gpu", "daskproc.opencl.device": number}):
            backend = BackendChoice("auto", GPU_JOB).resolve(tile.dtype)
        before = backend._host.calls
        for _ in range(2):
            assert np.array_equal(backend.select(tile, np.array([7])), np.sort(tile)[:, [7]])
        return backend._host.calls - before

    number = device_for(None).number
    return count


@pytest.mark.parametrize(
    ("case", "on_host"),
    [
        ({"gain": 3.0}, 0),
        ({"gain": 0.5}, 2),
        ({"gain": 1.1}, 2),
        ({"gain": 3.0, "cores": 4}, 2),
        ({"gain": 3.0, "rows": 10}, 2),
    ],
)
def test_auto_takes_a_gpu_only_where_it_pays(host_calls, case, on_host):
    assert host_calls(**case) == on_host


def test_auto_remembers_what_it_measured(host_calls, afresh):
    assert host_calls(gain=3.0) == 0
    afresh()
    assert host_calls(gain=0.1) == 0


def test_auto_goes_on_without_a_gpu_that_is_wrong(host_calls, afresh):
    afresh(wrong_when("true"))
    with pytest.warns(dp.DaskprocWarning, match="without the GPU.*wrong answers") as warned:
        assert host_calls(gain=3.0) == 2
    assert len(warned) == 1


def test_auto_leaves_small_jobs_and_processors_to_the_host():
    for settings, size in [({"kernels": "gpu"}, GPU_JOB - 1), ({"kernels": "cpu"}, GPU_JOB)]:
        with dask.config.set({"daskproc.opencl": settings}):
            backend = BackendChoice("auto", size).resolve(np.dtype("f4"))
        assert "opencl" not in type(backend).__module__


def test_without_pyopencl_auto_works_and_opencl_names_the_extra():
    script = (
        "import numpy as np; from daskproc.backends import BackendChoice; "
        "print(BackendChoice('auto', 2**40).resolve(np.dtype('f4')).tile_bytes > 0); "
    )
    environment = {**os.environ, "DASK_DASKPROC__OPENCL__DEVICE": "gpu"}
    done = python("-c", NO_PYOPENCL + script + MEDIAN, env=environment)
    assert done.stdout == "True\n"
    assert 'pip install "daskproc[opencl]"' in done.stderr.splitlines()[-1]


def test_without_a_driver_the_error_says_what_to_install(monkeypatch):
    from daskproc.backends.opencl import devices

    monkeypatch.setattr(devices, "all_devices", list)
    with pytest.raises(dp.DaskprocError, match=r"no OpenCL device.*apt install pocl-opencl-icd"):
        device_for("any")


@not_on_windows("fork")
def test_it_runs_without_a_home_and_a_forked_child_is_told_why_it_cannot(tmp_path):
    (tmp_path / "home").write_text("a file, so that nothing can be written under it")
    environment = {k: v for k, v in os.environ.items() if "CACHE" not in k}
    environment["HOME"] = str(tmp_path / "home")
    fork = (
        f"\nimport os, sys\nsys.stdout.flush()\nif os.fork():\n    os.wait()\nelse:\n    {MEDIAN}"
    )
    done = python("-c", MEDIAN + fork, env=environment, timeout=120)
    assert done.stdout == "3.0\n"
    assert "start processes with 'spawn'" in done.stderr


def test_workers_spread_over_equal_devices_and_a_dead_ones_place_is_taken(tmp_path):
    need("Portable" in device_for(None).platform, "the device is not PoCL's")
    script = (
        "from daskproc.backends.opencl.devices import candidates; "
        "print(candidates('portable computing')[0].number, flush=True); input()"
    )
    # PoCL makes a device for each driver named.
    environment = {**os.environ, "TMPDIR": str(tmp_path), "POCL_DEVICES": "pthread pthread"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def start():
        return subprocess.Popen([sys.executable, "-c", script], env=environment, **pipes)

    with start() as first, start() as second:
        numbers = [int(worker.stdout.readline()) for worker in (first, second)]
        assert numbers[0] != numbers[1]
        second.kill()
        second.wait()
        with start() as successor:
            assert int(successor.communicate("\n")[0]) == numbers[1]
        first.communicate("\n")


def test_devices_lists_and_checks(tmp_path):
    device = device_for(None)
    done = cli(
        "devices", "--json", env={**os.environ, "DASK_DASKPROC__OPENCL__CACHE": str(tmp_path)}
    )
    report = json.loads(done.stdout)
    listed = report["devices"][report["opencl"]["device"]]
    assert (listed["name"], listed["type"], listed["fault"]) == (device.name, device.kind, None)
    assert report["auto"]["host"] in ("numba", "numpy")


def test_devices_says_what_is_missing():
    done = python("-c", NO_PYOPENCL + "from daskproc.cli import main; main()", "devices")
    assert done.returncode == 0
    assert "opencl: the OpenCL backend needs pyopencl" in done.stdout
    assert "no GPU to use" in done.stdout


def test_devices_tunes_on_request(afresh, monkeypatch, tmp_path):
    from click.testing import CliRunner

    from daskproc.backends.opencl import survey
    from daskproc.backends.opencl.template import Template
    from daskproc.cli import daskproc

    monkeypatch.setattr(survey, "_WIDTHS", (1,))
    monkeypatch.setattr(Template, "operations", ["short"])
    done = CliRunner().invoke(daskproc, ["devices", "--tune"], catch_exceptions=False)
    bits, _, operation, winner, *_ = done.stdout.splitlines()[-1].split()
    stored = [json.loads(file.read_text())["value"] for file in (tmp_path / "cache").iterdir()]
    assert (bits, operation) == ("8", "short")
    assert int(winner) in stored
