import json

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskproc as dp

CUBE = np.arange(60).reshape(3, 4, 5)
POSITIONS = st.none() | st.integers(-7, 7)
RANGES = st.builds(slice, POSITIONS, POSITIONS, POSITIONS.filter(lambda step: step != 0))


@given(st.permutations([0, 1, 2]), st.integers(-3, 2), RANGES, RANGES | st.integers(-3, 2))
def test_text_and_indices_select_as_numpy_does(order, position, one, other):
    index = tuple((position, one, other)[at] for at in order)
    items = (
        f" {item} " if isinstance(item, int) else f"{item.start}: {item.stop} :{item.step}"
        for item in index
    )
    text = f"[{','.join(items)}]".replace("None", "")
    for found in (dp.view(CUBE, text), dp.view(da.from_array(CUBE, 2), index)):
        np.testing.assert_array_equal(found.values, CUBE[index], strict=True)
        assert found.stats.count == CUBE[index].size
        assert "<table" in found._repr_html_()


def test_an_ellipsis_and_the_default_slice():
    np.testing.assert_array_equal(dp.view(CUBE, np.s_[..., 2]).values, CUBE[..., 2])
    np.testing.assert_array_equal(dp.view(CUBE).values, CUBE[0])


def test_only_the_needed_chunks_are_read_and_only_once():
    reads = []

    def read(block, block_id=None):
        reads.append(block_id)
        return block

    found = dp.view(da.from_array(CUBE, (1, 2, 5)).map_blocks(read, meta=CUBE), "[1, 2:, :]")
    found.to_dict(), found.values, repr(found)
    assert reads == [(1, 1, 0)]


def test_the_keys_of_mindinsight():
    values = np.array([[-2, -0.0, 0, 1], [4, np.nan, np.inf, -np.inf]], "float32")
    found = dp.view(values, "[1, :]", name="weights", step=3)
    of_slice = {"max": 4, "min": 4, "avg": 4, "count": 4}
    of_slice |= {"nan_count": 1, "neg_inf_count": 1, "pos_inf_count": 1}
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False)) == {
        "name": "weights",
        "step": 3,
        "dtype": "float32",
        "shape": [2, 4],
        "value": [4, "NAN", "INF", "-INF"],
        "statistics": of_slice,
    }
    whole = of_slice | {"min": -2, "avg": 0.6, "count": 8}
    whole |= {"zero_count": 2, "neg_zero_count": 1, "pos_zero_count": 2}
    overall = {f"overall_{key}": value for key, value in whole.items()}
    assert found.to_dict(overall=True)["statistics"] == of_slice | overall


def test_no_finite_values_give_zeros():
    statistics = dp.view([np.nan], "[:]").to_dict()["statistics"]
    assert [statistics[key] for key in ("min", "max", "avg")] == [0, 0, 0]


def test_booleans_are_counted():
    statistics = dp.view([True, True, False]).to_dict(overall=True)["statistics"]
    overall = {key: value for key, value in statistics.items() if key.startswith("overall")}
    assert overall == {"overall_count": 3, "overall_true_count": 2, "overall_false_count": 1}


@pytest.mark.parametrize(
    ("given", "value", "shown"),
    [
        (2.5, 2.5, "2.5"),
        (np.uint64(2**64 - 1), 2**64 - 1, "18446744073709551615"),
        (True, True, "True"),
        ("a label", "a label", "a label"),
        (da.full((), -np.inf), "-INF", "-inf"),
        (complex(1, np.nan), {"real": 1, "imag": "NAN"}, "(1+nanj)"),
        (np.ma.masked_array(3, True), None, "masked"),
    ],
)
def test_scalars_and_constants_show_their_value(given, value, shown):
    found = dp.view(given, "[]")
    assert json.loads(json.dumps(found.to_dict(overall=True), allow_nan=False))["value"] == value
    assert repr(found).endswith(f"value  {shown}")


def test_past_100_000_elements_the_values_are_withheld():
    values = np.arange(100_001.0)
    assert len(dp.view(values, "[1:]").to_dict()["value"]) == 100_000
    found = dp.view(da.from_array(values, 30_000), "[:]")
    assert found.to_dict()["value"] == "Too large to show."
    assert found.to_dict()["statistics"]["avg"] == 50_000
    assert "withheld" in repr(found)
    assert "withheld" in found._repr_html_()
    np.testing.assert_array_equal(found.values, values)
    assert "all 7" in repr(dp.view(np.full(100_001, 7)))


def test_the_table_is_labelled_with_places_in_the_whole_array():
    lines = repr(dp.view(dp.from_array(CUBE, dims="tyx"), "[1, 3:0:-2, 2:4]")).splitlines()
    assert lines[0] == "[1, 3:0:-2, 2:4] of (3, 4, 5) int64"
    assert [line.split() for line in lines[-3:]] == [
        ["y", "\\", "x", "2", "3"],
        ["3", "37", "38"],
        ["1", "27", "28"],
    ]


def test_a_view_keeps_the_values_that_its_statistics_describe():
    values = np.ones(3)
    found = dp.view(values)
    values[:] = 2
    assert found.values.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        ("[0, :]", IndexError, "needs 3, one for each axis"),
        ("[]", ValueError, "needs 3"),
        ((0, 0, 0, 0), IndexError, "has 4 item"),
        ("[3, :, :]", IndexError, "index 3 is outside"),
        ("[0, -5, :]", IndexError, "index -5 is outside"),
        (f"[{10**25}, :, :]", IndexError, "outside"),
        ("[:, :, :]", ValueError, "at most two"),
        ("0, :, :", ValueError, "square brackets"),
        ("[0, , :]", ValueError, "integer or start:stop:step"),
        ("[0, ...]", ValueError, "not '...'"),
        ("[0, :, 1:2:3:4]", ValueError, "1:2:3:4"),
        ("[0, :, 1.5]", ValueError, "1.5"),
        ("[0, :, ::0]", ValueError, "step of zero"),
        ((0, 0, slice(0.5)), TypeError, "0.5"),
        ((0, 0, [1, 2]), TypeError, "integers and slices"),
        ((True, 0, 0), TypeError, "True"),
    ],
)
def test_bad_slices(index, error, message):
    with pytest.raises(error, match=message) as caught:
        dp.view(CUBE, index)
    assert isinstance(caught.value, dp.DaskprocError)
