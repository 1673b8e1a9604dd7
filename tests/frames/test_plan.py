import heapq
import itertools
import math
import re

import dask
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskproc as dp
from daskproc.chunking import Batching, Layout, choose_chunks
from daskproc.errors import BudgetError
from daskproc.settings import Resources
from tests.frames.helpers import hollow
from tests.support import nothing_computed

# Savu's own cases: slice lengths (fastest first), processes, request, and what Savu chose, as
# frames per read and reads of the first process.
SAVU_CASES = [
    *(
        ((136,), 1, *case)
        for case in [("single", 17, 8), ("multiple", 17, 8), (8, 16, 9), (3, 18, 8)]
    ),
    *(((309,), 1, *case) for case in [("single", 31, 10), ("multiple", 31, 10), (5, 20, 16)]),
    *(((41,), 1, *case) for case in [("single", 21, 2), ("multiple", 21, 2), (17, 17, 3)]),
    *(((4496,), 1, *case) for case in [("single", 16, 281), ("multiple", 16, 281), (6, 18, 250)]),
    ((4496,), 15, "multiple", 30, 10),
    ((20,), 20, "multiple", 1, 1),
    ((20,), 15, "multiple", 2, 1),
    ((1, 1, 1), 3, "multiple", 1, 1),
    ((4, 3, 4), 2, "multiple", 2, 12),
    ((4, 3, 4), 3, "multiple", 2, 8),
    ((15, 13, 4), 4, "multiple", 4, 52),
    ((450, 36, 14), 36, "multiple", 13, 490),
]


def busiest(plan, slices):
    """The most frames that a worker gets when each takes the next chunk as it falls idle."""
    loads = [0] * plan.workers
    for sizes in itertools.product(*(plan.chunks[axis] for axis in slices)):
        heapq.heapreplace(loads, loads[0] + math.prod(sizes))
    return max(loads)


@pytest.mark.parametrize("frames_that_fit", [32, 10**9])
@pytest.mark.parametrize(("lengths", "workers", "asked", "per_read", "reads"), SAVU_CASES)
def test_the_busiest_worker_has_no_more_than_under_savu(
    lengths, workers, asked, per_read, reads, frames_that_fit
):
    along_fastest = np.diff([*range(0, lengths[0], per_read), lengths[0]])
    under_savu = sum(itertools.islice(itertools.cycle(along_fastest), reads))
    slices = range(len(lengths))
    data = hollow(*lengths, 1, 1, dtype="float32")
    # The plan counts a frame twice: once in a task, and once waiting for the next.
    budget = frames_that_fit * 2 * 4 * workers
    with dask.config.set({"num_workers": workers, "daskproc.memory": budget}):
        plan = data.frames(dp.Pattern((-2, -1), slices), asked).plan
    assert plan.frames_per_read <= frames_that_fit
    assert plan.frames_per_worker <= under_savu
    assert busiest(plan, slices[::-1]) <= under_savu


@given(st.data())
def test_chunks_hold_whole_frames_and_whole_batches_within_the_budget(draws):
    draw = draws.draw
    shape = tuple(draw(st.lists(st.integers(1, 300), min_size=2, max_size=4)))
    order, count = draw(st.permutations(range(len(shape)))), draw(st.integers(1, len(shape) - 1))
    core, slices = tuple(sorted(order[:count])), tuple(order[count:])
    storage_chunk = tuple(draw(st.integers(1, size)) for size in shape)
    resources = Resources(
        2 ** draw(st.integers(16, 34)), *draw(st.tuples(*[st.integers(1, 9)] * 2))
    )
    size = draw(st.none() | st.integers(1, 20))
    try:
        plan = choose_chunks(
            Layout(shape, 4, storage_chunk, 4), core, resources, slices, Batching(size)
        )
    except BudgetError:
        frames = min(size or 1, shape[slices[-1]])
        least = 4 * frames * math.prod(shape[axis] for axis in core) * resources.threads
        assert 5 * least > resources.memory
        return
    assert tuple(map(sum, plan.chunks)) == shape
    assert all(min(sizes) > 0 for sizes in plan.chunks)
    assert all(len(plan.chunks[axis]) == 1 for axis in core)
    assert all(length % (size or 1) == 0 for length in plan.chunks[slices[-1]][:-1])
    assert 4 * math.prod(map(max, plan.chunks)) < plan.peak_bytes <= resources.memory


def test_a_plan_prints_its_costs_and_reads_nothing(phantom):
    with nothing_computed():
        text = str(dp.tomo.normalize(dp.tomo.open_scan(phantom)).frames("sinogram").plan)
    for fact in "(60, 24, 40)", "(60, 12, 40)", "tasks", "peak", "scratch", "number of workers":
        assert fact in text


@pytest.mark.parametrize(
    ("shape", "settings", "asked", "reason"),
    [
        ((1000, 512, 512), {"daskproc.memory": "16MiB"}, "multiple", "the memory budget"),
        ((1000, 512, 512), {}, "multiple", "the best chunk size"),
        ((1000, 512, 512), {}, 250, "max_frames"),
        ((1000, 8, 8), {}, "multiple", "the number of workers"),
        ((1000, 8, 8), {"num_workers": 1}, "multiple", "the size of the data"),
        ((10**6, 2048, 2048), {}, "multiple", "the number of tasks"),
    ],
)
def test_the_reason_is_what_limits_a_read(shape, settings, asked, reason):
    with dask.config.set({"daskproc.memory": "4GiB", **settings}):
        assert hollow(*shape).frames("projection", asked).plan.reason == reason


def test_reads_follow_the_chunks_of_a_compressed_file(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", (700, 256, 256), "u2", chunks=(7, 256, 256), compression="gzip")
    with dask.config.set({"daskproc.memory": "32MiB"}):
        data = dp.open(tmp_path / "a.h5")[3:]
        edges = 3 + np.cumsum(data.frames("projection").plan.chunks[0])
        assert len(edges) > 4
        assert not (edges % 7).any()
        assert data.frames("projection").plan.scratch_bytes == 0
        assert data.frames("sinogram").plan.scratch_bytes == 697 * 256 * 256 * 2


def test_a_call_is_smaller_than_a_read():
    data = hollow(4000, 128, 128)
    asked = [("single", None), (8, None), (8, 5), ("multiple", 3), ("multiple", None)]
    plans = [data.frames("projection", size, limit=limit).plan for size, limit in asked]
    assert [plan.frames_per_call for plan in plans] == [1, 8, 5, 3, 32]
    assert all(plan.frames_per_read > 500 for plan in plans)


@pytest.mark.parametrize("asked", ["single", "multiple", 3])
def test_tiny_frames_share_tasks_across_slice_axes(asked):
    frames = hollow(500, 400, 5, 16).frames("spectrum", asked)
    assert (len(frames), frames.plan.tasks) == (10**6, 2)


def test_a_frame_that_cannot_fit_is_refused_with_the_budget_it_needs():
    data = hollow(3000, 2000, 2500)
    with dask.config.set({"daskproc.memory": "8MiB"}), pytest.raises(BudgetError) as refusal:
        data.frames("sinogram")
    (needed,) = re.findall(r"raise daskproc.memory to (\d+)MiB", str(refusal.value))
    with dask.config.set({"daskproc.memory": f"{needed}MiB"}):
        assert data.frames("sinogram").plan.frames_per_read == 1
    with dask.config.set({"daskproc.memory": f"{int(needed) - 1}MiB"}), pytest.raises(BudgetError):
        data.frames("sinogram")
    with dask.config.set({"daskproc.memory": "8MiB"}):
        assert data.frames("sinogram", split={0: 100}).plan.peak_bytes <= 8 << 20


def test_an_uneven_spread_is_warned_of(recwarn):
    with dask.config.set({"num_workers": 4, "daskproc.memory": "8GiB"}):
        hollow(100, 8, 8).frames("projection", 5)
        hollow(3, 8, 8).frames("projection")  # too little work to matter
        assert not recwarn
        with pytest.warns(dp.DaskprocWarning, match="busiest gets 40; lower max_frames"):
            hollow(100, 8, 8).frames("projection", 40)
        with pytest.warns(dp.DaskprocWarning, match="5 frames cannot be spread evenly over 4"):
            hollow(5, 8000, 8000).frames("projection")


def test_chunks_outgrow_their_halo_where_the_budget_allows():
    with dask.config.set({"daskproc.memory": "8GiB"}):
        smooth = hollow(800, 2160, 2560).frames("projection").map(abs, halo={0: 1})
        plan = smooth.frames("projection").plan
    assert (plan.frames_per_read, plan.reason) == (8, "the halo")
