"""What a row of the table is, and the short ways to write one for a step, a reader or a writer."""

from collections.abc import Callable
from dataclasses import dataclass

import h5py
import numpy as np

import daskproc as dp
from tests.full_size.inputs import counts


@dataclass(frozen=True)
class Row:
    """One job on full-width frames.

    `covers` has the public names that it tries, separated by spaces. `job(inputs, out)` plans the
    work, to be written in the folder `out`. It gives what `compute=False` gives, or else a function
    that does the work, which is then held to the budget. `check(result)` raises if that is wrong.
    """

    title: str
    covers: str
    job: Callable
    check: Callable
    in_ci: bool = False
    budget: str = "256MiB"


def saved(path, where=...):
    with h5py.File(path) as file:
        return file["entry/data/data"][where]


def assert_equal(found, wanted, tolerance=0):
    """NumPy's own assertions make many copies, which takes seconds at this size."""
    assert np.shape(found) == np.shape(wanted)
    if not np.array_equal(found, wanted):
        error = np.max(np.abs(np.subtract(found, wanted, dtype=np.result_type(found, "f4"))))
        assert error <= tolerance, f"values are off by up to {error}"


def step(title, covers, lazily, oracle, *, part=..., tolerance=0, given="stack", **options):
    """`lazily(data)`, once saved, has in `part` what `oracle(counts)` gives.

    `given` names the attribute of `Inputs` that is the step's argument.
    """

    def job(inputs, out):
        return dp.save(lazily(getattr(inputs, given)), out / "result.h5", compute=False)

    def check(path):
        assert_equal(saved(path, part), oracle(counts()), tolerance)

    return Row(title, covers, job, check, **options)


def reader(name, covers, write, glob="", **options):
    """`dp.open` gives back what another library's `write(path, counts)` stored."""

    def job(inputs, out):
        path = inputs.file(name, lambda path: write(path, counts()))
        return dp.save(dp.open(path / glob), out / "result.h5", compute=False)

    def check(path):
        assert_equal(saved(path), counts())

    return Row(f"reading {name}", covers, job, check, **options)


def writer(name, covers, read, **options):
    """Another library's `read(path)` gives back what `dp.save` stored."""

    def job(inputs, out):
        return dp.save(inputs.stack, f"{out}/{name}", compute=False)

    def check(path):
        assert_equal(read(path), counts())

    return Row(f"writing {name}", covers, job, check, **options)
