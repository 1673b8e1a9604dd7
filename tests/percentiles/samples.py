"""Data that is hard for a selection kernel."""

import numpy as np

DTYPES = ["f4", "f8", "f2", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]


def _specials(rng, shape, dtype):
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        values = np.array([limits.min, limits.min + 1, 0, 1, limits.max - 1, limits.max], dtype)
        return rng.choice(values, shape)
    limits = np.finfo(dtype)
    positive = np.array([0, limits.smallest_subnormal, 1, limits.max, np.inf, np.nan], dtype)
    return rng.choice(np.concatenate([positive, -positive]), shape)


def _any_bits(rng, shape, dtype):
    return rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]


def _bell(rng, shape, dtype):
    values = rng.standard_normal(shape)
    return (values if dtype.kind == "f" else np.abs(values) * 20).astype(dtype)


def _sprinkled(rng, shape, dtype):
    return np.where(
        rng.random(shape) < 0.05, _specials(rng, shape, dtype), _bell(rng, shape, dtype)
    )


def _photons(rng, shape, dtype):
    """Mostly 0 or 1, with a few special values, and one row in three unlike the others."""
    counts = rng.poisson(0.3, shape).astype(dtype)
    counts[2::3] = _bell(rng, counts[2::3].shape, dtype)
    return np.where(rng.random(shape) < 0.001, _specials(rng, shape, dtype), counts)


KINDS = {
    "bell": _bell,
    "any bits": _any_bits,
    "specials": _specials,
    "sprinkled": _sprinkled,
    "constant": lambda rng, shape, dtype: np.full(shape, 7, dtype),
    "four values": lambda rng, shape, dtype: rng.integers(0, 4, shape).astype(dtype),
    "darks": lambda rng, shape, dtype: (
        np.rint(rng.normal(100, 6, shape)).clip(0, 127).astype(dtype)
    ),
    "photons": _photons,
    "sorted": lambda rng, shape, dtype: np.sort(_bell(rng, shape, dtype)),
    "descending": lambda rng, shape, dtype: np.sort(_any_bits(rng, shape, dtype))[..., ::-1].copy(),
    "mostly zero": lambda rng, shape, dtype: _bell(rng, shape, dtype) * (rng.random(shape) < 0.4),
    "periodic": lambda rng, shape, dtype: np.resize(_bell(rng, (32,), dtype), shape),
}


def sample(kind, shape, dtype, seed=0):
    return KINDS[kind](np.random.default_rng(seed), shape, np.dtype(dtype))


def at_ranks(slices, ranks):
    """What NumPy finds at the `ranks` of each row, which the rows may share."""
    # With AVX-512, NumPy 2.4's default sort leaves some long rows of float16 out of order.
    ordered = np.sort(slices, stable=slices.dtype == "f2")
    return np.take_along_axis(ordered, np.broadcast_to(ranks, (len(slices), ranks.shape[-1])), 1)


def chunkings(shape):
    """Any chunks for `shape`, empty ones included."""
    from hypothesis import strategies as st

    def for_axis(length):
        cuts = st.lists(st.integers(0, length), max_size=3)
        return cuts.map(lambda at: tuple(np.diff([0, *sorted(at), length]).tolist()))

    return st.tuples(*map(for_axis, shape))
