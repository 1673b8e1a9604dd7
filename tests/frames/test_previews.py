import numpy as np
import pytest

import daskproc as dp
from tests.support import nothing_computed


def selected(entry, length=10):
    return dp.from_array(np.arange(length)).preview(entry).compute().tolist()


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("mid", [4]),
        ("mid-1:mid+2", [3, 4, 5]),
        ("mid:mid+1:1:4", [2, 3, 4, 5]),
        ("3:9:4:2", [2, 3, 6, 7]),
        ("2:4:1:3", [1, 2, 3, 2, 3, 4]),
        ("0:-1", list(range(10))),
        ("-2", [9]),
        ("end-1", [9]),
        ("start:end:end//3", [0, 3, 6, 9]),
        ("end/4:end*0.7", [2, 3, 4, 5, 6]),
        ("(end - 4) % 4 : 04", [2, 3]),
        ("", list(range(10))),
        ([], list(range(10))),
        ([np.int64(3)], [3]),
    ],
)
def test_previews_follow_savu(entry, expected):
    assert selected(entry) == expected


def test_the_middle_of_an_odd_length():
    assert selected("mid", 11) == [5]


@pytest.mark.parametrize(
    "preview",
    [
        "mid, 1:end:2, :",
        " [ MID , 1 : End : 2 , : ] ",
        "['mid', '1:end:2', ':']",
        "mid,1::2,::,",
        ["mid", "1:end:2", ":"],
        {"angle": "mid", 1: "1:end:2"},
    ],
)
def test_every_spelling_keeps_the_axes_and_their_coordinates(preview):
    values = np.arange(7 * 6 * 2).reshape(7, 6, 2)
    coords = {"angle": np.arange(7) * 10, "y": np.arange(6) / 2}
    with nothing_computed():
        part = dp.from_array(values, dims=("angle", "y", "x"), coords=coords).preview(preview)
    np.testing.assert_array_equal(part.compute(), values[3:4, 1::2])
    assert {name: c.tolist() for name, c in part.coords.items()} == {
        "angle": [30],
        "y": [0.5, 1.5, 2.5],
    }


@pytest.mark.parametrize(
    ("entry", "error", "message"),
    [
        ("0:end:3:3", IndexError, "from -1 to 10"),
        ("mid-7:end", IndexError, "before the start"),
        ("-20:end", IndexError, "outside 0:10"),
        ("5:5", ValueError, "selects nothing"),
        ("0:end:0", ValueError, "at least 1"),
        ("8:2:-1", ValueError, "at least 1"),
        ("1:2:3:4:5", ValueError, "start:stop:step:chunk"),
        ("1/0", ValueError, "divides by zero"),
        ("middle", ValueError, "cannot read 'middle'"),
        ("2**3", ValueError, "cannot read"),
        ("(" * 500, ValueError, "100 characters"),
        (":, :", ValueError, "2 entries"),
        (5, TypeError, "a preview is text"),
    ],
)
def test_a_bad_preview_names_its_fault(entry, error, message):
    with pytest.raises(error, match=message) as caught:
        selected(entry)
    assert isinstance(caught.value, dp.DaskprocError)
