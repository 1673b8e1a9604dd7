import pickle
from pathlib import Path

import h5py
import pytest
from numpy.testing import assert_array_equal

import daskproc as dp
from daskproc.errors import ReadError
from tests.readers.build import STACK, write
from tests.readers.test_damage import WRITERS
from tests.support import HOME, python, snapshot


@pytest.mark.parametrize("name", WRITERS)
def test_any_way_to_name_a_file(tmp_path, monkeypatch, name):
    folder = tmp_path / "données [1] 100% #2"
    folder.mkdir()
    WRITERS[name](folder / name, STACK)
    before, relative = snapshot(tmp_path), f"{folder.name}/{name}"
    monkeypatch.setenv(HOME, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    folder.chmod(0o555)
    opened = [dp.open(p) for p in (relative, Path("~", relative), (folder / name).as_uri())]
    monkeypatch.chdir("/")
    for data in opened:
        assert_array_equal(data.compute(), STACK, strict=True)
    folder.chmod(0o755)
    assert snapshot(tmp_path) == before


def test_another_process_in_another_folder_reads_the_same(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, writer in WRITERS.items():
        writer(name, STACK)
    layout = h5py.VirtualLayout(STACK.shape, "u2")
    layout[...] = h5py.VirtualSource("a.h5", "x", STACK.shape)
    with h5py.File(write("b.h5", {"link": h5py.ExternalLink("a.h5", "x")}), "r+") as file:
        file.create_virtual_dataset("virtual", layout)
    opened = [*map(dp.open, WRITERS), dp.open("b.h5", "link"), dp.open("b.h5", "virtual")]
    tasks = pickle.dumps([data.array for data in opened]).hex()
    code = (
        f"import pickle\nfor a in pickle.loads(bytes.fromhex({tasks!r})): print(a.compute().sum())"
    )
    done = python("-", input=code, cwd="/")
    assert done.stdout.split() == [str(STACK.sum())] * 6, done.stderr


def test_the_format_is_told_by_content(tmp_path):
    assert dp.open(write(tmp_path / "scan.TIF", {"x": STACK})).name == "/x"


def test_what_is_no_data_file(tmp_path):
    (tmp_path / "notes.nxs").write_text("not a scan")
    with pytest.raises(FileNotFoundError, match=r"absent\.nxs does not exist"):
        dp.open(tmp_path / "absent.nxs")
    with pytest.raises(ReadError, match=r"notes\.nxs is not in a format"):
        dp.open(tmp_path / "notes.nxs")
    with pytest.raises(ReadError, match="neither a Zarr array nor TIFF files"):
        dp.open(tmp_path)
    with pytest.raises(TypeError, match="from_array"):
        dp.open(STACK)
