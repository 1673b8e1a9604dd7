"""What reaches the terminal: names as plain text, and one line for a mistake."""

import io
import os
import sys
import warnings

import click
import dask
import h5py
import numpy as np
import pytest

import daskproc as dp
from daskproc.cli import terminal
from daskproc.errors import warn
from tests.support import cli_here

STEERING = "\x1b[2J", "\x1b]0;title\x07", "\x9b2J", "\r", "\x08", "\u202e", "\u2028"
NAME = f"µ{'_'.join(STEERING)}b"


def assert_plain(text):
    assert r"µ\x1b[2J" in text
    assert text.replace("\n", "").replace("\t", "").isprintable()


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with h5py.File("a.h5", "w") as file:
        file[NAME] = np.ones((4, 8, 8), "u2")
    np.save("huge.npy", np.random.default_rng(0).uniform(-1, 1, (4, 5, 6)) * 1.7e308)


@pytest.mark.parametrize(
    "command", ["info a.h5", "info a.h5 --dataset other", "stats a.h5", "convert a.h5 b.nxs"]
)
def test_a_name_stays_text_in_every_command(command):
    done = cli_here(*command.split())
    assert_plain(done.stdout + done.stderr)


def test_a_name_stays_text_in_errors_warnings_and_displays():
    with pytest.raises(dp.DaskprocError) as error:
        dp.open("a.h5", "other")
    with pytest.warns(UserWarning, match="left out") as caught:
        warn(f"{NAME} is left out")
    data = dp.open("a.h5")
    for shown in (error.value, caught[0].message, data, data._repr_html_()):
        assert_plain(str(shown))
    if sys.platform != "win32":  # where no folder can have this name
        os.mkdir(NAME)
        with dp.records.Writer(f"{NAME}/r") as writer:
            writer.write({"a": 1})
        assert_plain(str(writer))


def test_warnings_point_at_the_callers_line(tmp_path):
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["data"], file["image_key"] = np.ones((3, 2, 2)), [0, 7, 1]
    with pytest.warns(Warning, match="image key|invalid|evenly|All-NaN") as caught:
        warn_in_four_ways()
    assert [warning.filename for warning in caught] == [__file__] * 4


def warn_in_four_ways():
    dp.open("scan.h5")
    with dp.records.Writer("r", on_invalid="drop") as writer:
        writer.write({"a": 1})
        writer.write({"a": "x"})
    with dask.config.set(num_workers=4):
        dp.from_array(np.ones((100, 2, 2))).frames("projection", 40)
    dp.nanmedian([np.nan])


def test_any_writer_is_made_plain_in_any_encoding(monkeypatch):
    screen = io.TextIOWrapper(io.BytesIO(), "ascii", newline="", write_through=True)
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(warnings, "formatwarning", None)
    terminal.take_over()
    sys.stderr.write("\rbar \x07\r")
    click.echo("µ\t\udcff\x08", err=True)
    assert screen.buffer.getvalue() == b"\rbar \\x07\\r\\xb5\t\\udcff\\x08\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("demo ~no-such-user/x", "not a user's home"),
        ("records ~no-such-user/x", ""),
        ("export a.h5 ~no-such-user/x", ""),
        ("export a.h5 out --sample ~no-such-user/x", "or a JSON file"),
        ("export a.h5 out --sample a.h5", "does not start with {"),
        (f"percentile a.h5 --mask-value {'9' * 400}", "cannot occur"),
        (f"info a.h5 --pattern {'x' * 100_000}", "characters"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_gets_one_short_line(command, message):
    if "~" in command and sys.platform == "win32":
        pytest.skip("Windows has no list of home folders that Python could look a user up in")
    done = cli_here(*command.split())
    (line,) = done.stderr.splitlines()
    assert done.returncode
    assert line.startswith("error: ")
    assert message in line
    assert len(line) < 2500


def test_an_unforeseen_error_gets_one_line_too(monkeypatch):
    monkeypatch.setattr("daskproc.readers.open", lambda *_, **__: {}["lost"])
    done = cli_here("info", "a.h5")
    assert done.returncode == 1
    assert done.stderr == "error: KeyError: 'lost' (PYTHONDEVMODE=1 shows where)\n"


@pytest.mark.parametrize("pattern", ["projection", "spectrum"])
def test_the_largest_values_are_drawn(pattern, tmp_path):
    done = cli_here("info", "huge.npy", "--pattern", pattern, "--plot", "a.svg")
    assert done.returncode == 0, done.stderr
    assert "value / 1e308" in (tmp_path / "a.svg").read_text()
