"""Both shapes of kernel, bit for bit against NumPy."""

from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest

from daskproc.backends import BackendChoice
from daskproc.backends.keys import key_dtype, to_keys
from daskproc.backends.sorting import SortingBackend
from tests.percentiles.samples import KINDS, at_ranks, sample

DTYPES = ["f4", "f8", "f2", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
LAYOUTS = {
    "rows": lambda a: a,
    "stack": np.asfortranarray,
    "some columns": lambda a: np.hstack([a, a])[:, : a.shape[1]],
    "some pixels": lambda a: np.asfortranarray(np.vstack([a, a]))[: len(a)],
    "upside down": lambda a: a[::-1],
    "one row repeated": lambda a: np.broadcast_to(a[0], a.shape),
}


def backend(array):
    return BackendChoice("opencl", array.size).resolve(array.dtype)


def assert_selects(slices, ranks):
    found = backend(slices).select(slices, ranks)
    np.testing.assert_array_equal(found, at_ranks(slices, ranks), strict=True)
    assert found.tobytes() == SortingBackend().select(slices, ranks).tobytes()


def assert_counts(values):
    oracle, keys = SortingBackend(), np.sort(to_keys(values)).astype(np.int64)
    limits, ours = np.iinfo(key_dtype(values.dtype)), backend(values)
    picks = keys[len(keys) * np.arange(7) // 7]
    if values.itemsize <= 4:
        assert np.array_equal(ours.count_digits(values, None), oracle.count_digits(values, None))
    if values.itemsize == 4:
        prefixes = np.unique([0, 1, 2, 65535, *((picks - limits.min) >> 16)])
        expected = oracle.count_digits(values, prefixes)
        assert np.array_equal(ours.count_digits(values, prefixes), expected)
    if values.itemsize >= 4:
        bounds = np.array([picks[[2, 4]], picks[[3, 3]], picks[[3, 5]], [limits.min, limits.max]])
        counts, kept = ours.sieve(values, bounds)
        expected_counts, expected_kept = oracle.sieve(values, bounds)
        np.testing.assert_array_equal(counts, expected_counts, strict=True)
        for found, expected in zip(kept, expected_kept, strict=True):
            np.testing.assert_array_equal(np.sort(found), np.sort(expected), strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_quartiles_either_side_of_every_size_class(kernels, dtype):
    for kind in KINDS:
        for length in (1, 2, 64, 65, 512, 513, 3001, 65535, 65536):
            ranks = np.unique((length - 1) * np.arange(5) // 4)
            assert_selects(sample(kind, (max(1, 3000 // length), length), dtype), ranks)


@pytest.mark.parametrize("seed", range(100))
def test_any_ranks_of_any_slices(kernels, seed):
    rng = np.random.default_rng(seed)
    length = int(rng.integers(1, [70, 700, 100_000][seed % 3], endpoint=True))
    count = int(rng.integers(1, min(300, 200_000 // length), endpoint=True))
    kind, dtype, layout = (str(rng.choice(list(names))) for names in (KINDS, DTYPES, LAYOUTS))
    slices = LAYOUTS[layout](sample(kind, (count, length), dtype, seed))
    slices.flags.writeable = False
    ranks = rng.integers(0, length, (count, rng.integers(1, 25)))
    ranks = np.hstack([ranks, np.minimum(ranks + 1, length - 1)])
    assert_selects(slices, ranks if seed % 2 else np.unique(ranks[0]))
    if slices.dtype.kind == "f":
        expected = np.isnan(slices).sum(axis=1)
        np.testing.assert_array_equal(backend(slices).count_nan(slices), expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_counting_passes(kernels, dtype):
    for kind in KINDS:
        for length in (1, 20_011):
            assert_counts(sample(kind, (length,), dtype))


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_keys_that_defeat_interpolation(kernels, dtype):
    powers = 2.0 ** np.random.default_rng(0).uniform(0, 62, (4, 5000))
    assert_selects((powers * [[1], [-1], [1], [-1]]).astype(dtype), np.arange(3, 5000, 211))


@pytest.mark.parametrize(
    ("shape", "layout", "wanted"),
    [
        ((9000, 41), "rows", 3),
        ((9000, 41), "stack", 3),
        ((300, 1001), "stack", 40),
        ((300_000, 1), "rows", 1),
        ((2, 300_001), "rows", 3),
        ((2, 300_001), "stack", 3),
        ((1, 140_001), "rows", 1100),
    ],
)
def test_what_is_too_large_for_the_device_is_split(kernels, monkeypatch, shape, layout, wanted):
    from daskproc.backends.opencl.driver import cl

    slices = LAYOUTS[layout](sample("sprinkled", shape, "f4"))
    ranks = np.random.default_rng(0).integers(0, shape[1], (shape[0], wanted))
    sizes, make = [], cl.Buffer

    def check():
        assert_selects(slices, ranks)
        assert np.array_equal(backend(slices).count_nan(slices), np.isnan(slices).sum(axis=1))
        assert_counts(slices.ravel())

    def recorded(context, flags, *arguments, **options):
        buffer = make(context, flags, *arguments, **options)
        if not flags & cl.mem_flags.ALLOC_HOST_PTR:
            sizes.append(buffer.size)
        return buffer

    monkeypatch.setattr(cl, "Buffer", recorded)
    # A new thread has no buffers left over from other tests.
    with dask.config.set({"daskproc.opencl.max_buffer": "1MiB"}), ThreadPoolExecutor(1) as thread:
        thread.submit(check).result()
    assert 1 << 19 < max(sizes) <= 1 << 20


@pytest.mark.parametrize("shape", [(2100, 1500), (1, 2_500_000)])
def test_tiles_that_pass_through_the_pinned_buffers_in_pieces(shape):
    with dask.config.set({"daskproc.opencl.kernels": "gpu"}):
        assert_selects(sample("any bits", shape, "u4"), np.array([shape[1] // 3]))


def test_a_rank_outside_the_row_never_reaches_a_kernel():
    rows = np.zeros((2, 10), "f4")
    for rank in (-1, 10):
        with pytest.raises(IndexError, match="outside 0 to 9"):
            backend(rows).select(rows, np.array([rank]))
