"""NumPy's functions on `Data` are lazy and give NumPy's values, or are refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskproc as dp
from tests.support import nothing_computed

VALUES = np.random.default_rng(0).normal(size=(6, 1, 5))
LAZY = {
    "where": lambda a: np.where(a > 0, a, 0),
    "where of arrays": lambda a: np.where(VALUES > 0, 1, a),
    "median": lambda a: np.median(a, axis=0),
    "percentile": lambda a: np.percentile(a, [10, 60], axis=(0, 2), keepdims=True),
    "nanmean": lambda a: np.nanmean(a, axis=2),
    "std": lambda a: np.std(a, ddof=1),
    "argmax": lambda a: np.argmax(a),
    "argmin": lambda a: np.argmin(a, axis=0),
    "any": lambda a: np.any(a > 1, axis=2),
    "all": lambda a: np.all(a > -1, axis=0),
    "count_nonzero": lambda a: np.count_nonzero(a > 0, axis=0),
    "clip": lambda a: np.clip(a, -1, 0.5),
    "round": lambda a: np.round(a, 1),
    "diff": lambda a: np.diff(a, 2, axis=0),
    "moveaxis": lambda a: np.moveaxis(a, 0, -1),
    "swapaxes": lambda a: np.swapaxes(a, 0, 2),
    "flip": lambda a: np.flip(a, 2),
    "squeeze": np.squeeze,
    "concatenate": lambda a: np.concatenate([a, VALUES], axis=1),
    "stack": lambda a: np.stack([a, a * 2], axis=2),
    "isclose": lambda a: np.isclose(0, a, atol=0.5),
}


@pytest.mark.parametrize("name", LAZY)
def test_a_lazy_function_equals_numpys(name):
    with nothing_computed():
        result = LAZY[name](dp.from_array(VALUES))
    assert isinstance(result, dp.Data)
    wanted = LAZY[name](VALUES)
    assert result.shape == np.shape(wanted)
    assert_allclose(result.compute(), wanted, 1e-12)


@pytest.mark.parametrize("function", [np.sort, np.cumsum, np.unique, np.fft.fft, np.histogram])
def test_another_function_is_refused_with_a_way_on(function):
    with pytest.raises(dp.DaskprocError, match=r"not lazy.*data\.compute\(\)"):
        function(dp.from_array(VALUES))


def test_positions_and_truths_leave_out_masked_values_and_nan():
    values = np.ma.masked_array([[9.0, np.nan, 1, 3], [0, 0, 5, 0]], [[1, 0, 0, 0], [0, 0, 1, 0]])
    data = dp.from_array(values)
    assert_array_equal(data.argmax(1).compute(), [3, 0])
    assert_array_equal(data.argmin(1).compute(), [2, 0])
    assert_array_equal(data.any(1).compute(), [True, False])
    assert_array_equal(data.all(1).compute(), [True, False])
