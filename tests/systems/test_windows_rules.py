"""Open files and reserved names. On Linux, the rules of Windows are imitated.

Wine lets a folder be renamed while a file in it is open, and Windows does not. The imitation is as
strict as Windows.
"""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

import daskproc as dp
from daskproc.storage import system, windows
from tests.support import cli_here, snapshot
from tests.systems import main_job

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="it cannot imitate Windows")
VALUES = np.arange(24, dtype="u2").reshape(2, 3, 4)


def refusing_open_files(call):
    def checked(*paths, **options):
        opened = []
        for number in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                opened.append(Path(os.readlink(f"/proc/self/fd/{number}")))
        for path in map(os.path.abspath, paths):
            # Locks are released by another protocol there, which only Windows itself can show.
            if any(file.is_relative_to(path) for file in opened) and not is_lock(path):
                raise PermissionError(errno.EACCES, "Access is denied")
        return call(*paths, **options)

    return checked


def is_lock(path):
    return os.path.basename(path).startswith(("lock", ".daskproc-lock", ".daskproc-writer"))


@pytest.fixture(autouse=True)
def as_on_windows(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(windows, "_PAUSES", (0.01,) * 3)
    if sys.platform != "win32":
        monkeypatch.setattr(windows, "RULES_APPLY", True)
        monkeypatch.setattr(system, "exchange", lambda *_: False)
        for name in ("rename", "replace", "unlink"):
            monkeypatch.setattr(os, name, refusing_open_files(getattr(os, name)))


def test_daskproc_holds_no_file_that_it_has_to_move(phantom, tmp_path):
    main_job.digests(phantom, tmp_path)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("name", ["a.nxs", "a.tif"])
def test_an_output_that_another_program_has_open_stays_as_it_is(tmp_path, name):
    dp.save(VALUES, name)
    before = snapshot(tmp_path)
    with open(name, "rb"), pytest.raises(dp.DaskprocError, match="another program has it open"):
        dp.save(VALUES + 1, name, overwrite=True)
    assert snapshot(tmp_path) == before


def test_a_program_that_only_glances_at_a_file_is_waited_for(monkeypatch):
    dp.save(VALUES, "a.tif")
    with open("a.tif", "rb") as glance:
        monkeypatch.setattr(windows.time, "sleep", lambda _: glance.close())
        dp.save(VALUES + 1, "a.tif", overwrite=True)
    np.testing.assert_array_equal(dp.open("a.tif"), VALUES + 1)


def test_records_that_were_replaced_are_not_mixed_with_the_old():
    old = dp.write_records("x", {"a": np.arange(4)})
    dp.write_records("x", {"a": np.arange(4) + 10}, mode="overwrite")
    with pytest.raises(dp.DaskprocError, match="open it again"):
        old[3]


@pytest.mark.skipif(sys.platform == "win32", reason="Wine would rename the folder")
def test_no_folder_that_is_in_use_loses_some_of_its_files(tmp_path):
    for name in ("work/closed/a", "work/closed/b", "work/attempt/c", "work/finished"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    with open("work/closed/b"):
        system.remove_folder(tmp_path / "work")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "b", "closed", "work"]


@pytest.mark.parametrize("name", ["nul.tif", "Con.a.tif", "aux/a.tif", "12:30.tif", "run./a.tif"])
def test_a_reserved_name_is_refused(name):
    with pytest.raises(dp.DaskprocError, match="on Windows"):
        dp.save(VALUES, name)
    with pytest.raises(dp.DaskprocError, match="on Windows"):
        dp.write_records(name, {"a": np.arange(4)})
    assert not os.listdir()


def test_a_folder_that_is_too_deep_is_named_as_the_cause(tmp_path, monkeypatch):
    mkdir = os.mkdir

    def without_long_paths(path, *arguments):
        if len(os.path.abspath(path)) > 247:
            raise FileNotFoundError(errno.ENOENT, "The filename or extension is too long", path)
        mkdir(path, *arguments)

    monkeypatch.setattr(os, "mkdir", without_long_paths)
    folder = tmp_path / ("x" * (200 - len(str(tmp_path))))
    with pytest.raises(dp.DaskprocError, match="enable long paths"):
        dp.save(VALUES, folder / "a.zarr")
    with pytest.raises(dp.DaskprocError, match="enable long paths"):
        dp.write_records(folder / "a.mindrecord", {"a": VALUES})
    assert not any(snapshot(tmp_path).values())


def test_names_that_only_resemble_reserved_ones():
    for name in ("console.tif", "com10.tif", "b/../a.nul.tif"):
        np.testing.assert_array_equal(dp.open(dp.save(VALUES, name)), VALUES)


def test_a_glob_is_many_inputs_where_a_command_takes_many_and_else_one_stack():
    for number, frame in enumerate(VALUES):
        tifffile.imwrite(f"frame_{number}.tif", frame)
    assert cli_here("convert", "frame_*.tif", "stack.nxs").returncode == 0
    np.testing.assert_array_equal(dp.open("stack.nxs"), VALUES)

    Path("p.yaml").write_text("daskproc: 1\nsteps: [save: copy.nxs]")
    assert cli_here("run", "p.yaml", "frame_*.tif", "-o", "out").returncode == 0
    for number, frame in enumerate(VALUES):
        np.testing.assert_array_equal(dp.open(f"out/frame_{number}/copy.nxs"), frame)


def test_a_whole_path_beside_a_dataset_and_in_a_file_url(phantom):
    with h5py.File(phantom) as file, h5py.File("my flats.h5", "w") as flats:
        flats["f"] = file["entry/data/data"][20:23]
        expected = flats["f"][()]
    path = Path("my flats.h5").absolute()  # which has a drive letter on Windows
    np.testing.assert_array_equal(dp.tomo.open_scan(phantom, flats=f"{path}::/f").flats, expected)
    np.testing.assert_array_equal(dp.open(path.as_uri()), expected)
