import numpy as np
import pytest
from numpy.testing import assert_array_equal

import daskproc as dp
from daskproc.errors import ReadError
from daskproc.readers import uvh5
from tests.readers.build import LOST

CUBE = np.arange(4 * 3 * 5 * 2).reshape(4, 3, 5, 2) * (1 - 2j) + 2**24 + 1  # past float32
ROWS = CUBE.reshape(12, 5, 2)
ORDERS = {
    "by time": np.arange(12),
    "by baseline": np.arange(12).reshape(4, 3).T.ravel(),
    "shuffled": np.random.default_rng(0).permutation(12),
}


def tree(order, is_old=False, as_integers=False):
    values, frequencies = ROWS[order], np.arange(5) * 1e6
    flags = values.real % 3 == 0
    if as_integers:
        values = np.rec.fromarrays([values.real, values.imag], [("r", "<i4"), ("i", "<i4")])
    if is_old:
        values, flags, frequencies = values[:, None], flags[:, None], frequencies[None]
    header = {
        "time_array": 2459000.5 + order // 3 * 1e-4,
        "ant_1_array": np.array([0, 0, 300])[order % 3],
        "ant_2_array": np.array([0, 300, 300])[order % 3],
        "freq_array": frequencies,
        "polarization_array": [-5, -6],
    }
    return {"Header": header, "Data": {"visdata": values, "flags": flags}}


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
@pytest.mark.parametrize(("is_old", "as_integers"), [(False, False), (True, False), (True, True)])
def test_rows_are_unflattened(h5, monkeypatch, order, is_old, as_integers):
    path = h5(tree(order, is_old, as_integers))
    data, flags = dp.open(path), dp.open(path, "/Data/flags")
    assert data.dims == flags.dims == ("time", "baseline", "frequency", "polarization")
    assert data.coords["ant_2"].tolist() == [0, 300, 300]
    assert_array_equal(data.compute(), CUBE, strict=True)
    assert_array_equal(flags.compute(), CUBE.real % 3 == 0, strict=True)
    monkeypatch.setattr(uvh5, "_GAP_BYTES", 0)
    assert_array_equal(data[1::2, 1:, ::2, 1].compute(), CUBE[1::2, 1:, ::2, 1])
    assert_array_equal(data.frames("waterfall")[3], CUBE[:, 1, :, 1])


def test_flags_leave_values_out_of_a_percentile(h5):
    path = h5(tree(ORDERS["shuffled"]))
    median = dp.median(dp.open(path), where=~dp.open(path, "/Data/flags").array).compute()
    assert median == pytest.approx(np.median(np.abs(CUBE[CUBE.real % 3 != 0])), rel=1e-15)


@pytest.mark.parametrize("order", [np.arange(11), np.r_[:11, 0]], ids=["missing", "repeated"])
def test_an_incomplete_grid_stays_flat(h5, order):
    data = dp.open(h5(tree(order)))
    assert data.dims == ("baseline_time", "frequency", "polarization")
    assert_array_equal(data.compute(), ROWS[order])
    assert len(data.coords["time"]) == len(data.coords["ant_1"]) == len(order)


@pytest.mark.parametrize(
    ("group", "name", "value", "message"),
    [
        ("Header", "ant_1_array", [0], r"ant_1_array.* needs 12 numbers"),
        ("Header", "time_array", LOST, "time_array"),
        ("Data", "visdata", LOST, r"visdata.*lost\.h5"),
    ],
)
def test_a_faulty_file(h5, group, name, value, message):
    members = tree(np.arange(12))
    members[group][name] = value
    with pytest.raises(ReadError, match=message):
        dp.open(h5(members))
