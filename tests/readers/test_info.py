import json
import sys

import numpy as np
import pytest
from matplotlib.image import imread

from daskproc.cli import main
from tests.readers.build import LOST, STACK, nxtomo, plot
from tests.support import cli, nothing_computed, snapshot


@pytest.fixture
def info(monkeypatch, capsys):
    """Run the command in this process, and give its status, stdout and stderr."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["daskproc", "info", *map(str, arguments)])
        monkeypatch.setattr("warnings.formatwarning", None)  # put back afterwards
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


def test_k11(k11):
    done = cli("info", k11)
    assert done.returncode == 0
    for words in ("(3201, 22, 26) uint16", "angle: 3001", "sinogram (angle, x)", "3001 frames"):
        assert words in done.stdout
    assert "broken link" not in done.stderr
    assert "100 flats and 100 darks" in done.stderr


def test_json(info, h5):
    with nothing_computed():
        _, out, _ = info(h5(nxtomo([2, 1, 0, 0, 0, 1])), "--json", "--pattern", "sinogram")
    facts = json.loads(out)
    assert facts["datasets"] == [
        {"name": "/entry/data/data", "shape": [6, 4, 5], "dtype": "uint16"}
    ]
    assert facts["signal"]["shape"] == [3, 4, 5]
    assert facts["signal"]["patterns"]["sinogram"]["core"] == ["angle", "x"]
    assert facts["plan"]["frames"] == 4


def test_several_signals_are_listed(info, h5):
    status, out, err = info(h5({"a": plot(), "b\x1b[2J": plot(STACK[0])}))
    assert status == 0
    assert "/a/data" in out
    assert "(4, 5) uint16" in out
    assert "\x1b" not in out + err
    assert "--dataset" in err


def test_a_frame_over_the_budget_is_reported_with_the_rest(info, h5):
    status, out, _ = info(h5({"x": np.zeros((2, 100, 100))}), "--memory", "10kB")
    assert status == 0
    assert "dim_1: 100" in out
    assert "budget" in out


def test_a_scalar_has_no_plan(info, tmp_path):
    np.save(tmp_path / "a.npy", 3.0)
    assert json.loads(info(tmp_path / "a.npy", "--json")[1])["plan"] is None


@pytest.mark.parametrize("values", [STACK, STACK[0]], ids=["stack", "image"])
def test_a_plot_shows_an_image(info, h5, tmp_path, values):
    assert info(h5({"x": values}), "--plot", tmp_path / "out.PNG")[0] == 0
    is_white = imread(tmp_path / "out.PNG").min(axis=2) == 1
    assert 0.05 < is_white.mean() < 0.7


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.h5"], "absent.h5 does not exist"),
        (["old.png"], "not in a format"),
        (["lost.h5"], "broken link"),
        (["a.h5", "--dataset", "/nope"], "/entry/data/data"),
        (["a.h5", "--pattern", "sino"], "sinogram"),
        (["a.h5", "--normalize"], "no flats"),
        (["a.h5", "--frames", "flats"], "no flats"),
        (["a.h5", "--flats", "a.h5"], "--normalize"),
        (["a.h5", "--angles", "absent.txt"], "absent.txt"),
        (["a.h5", "--angles", "."], "directory"),
        (["a.h5", "--plot", "old.png"], "already exists"),
        (["a.h5", "--plot", "new.doc"], ".png"),
        (["a.h5", "--plot", "no/folder.png"], "folder.png"),
        (["two.h5", "--plot", "new.png"], "--dataset"),
        (["bad_key.h5"], "--frames all"),
    ],
)
def test_a_mistake_gets_one_line(info, h5, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    h5(nxtomo([0] * 6))
    h5(nxtomo([0] * 5), "bad_key.h5")
    h5({"data": LOST}, "lost.h5")
    h5({"a": STACK, "b": STACK}, "two.h5")
    (tmp_path / "old.png").write_text("a picture")
    before = snapshot(tmp_path)
    status, out, err = info(*arguments)
    assert (status != 0, out, err.count("\n")) == (True, "", 1)
    assert words in err
    assert snapshot(tmp_path) == before
