"""Threads share the device's memory, and processes share the driver's cache."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import daskproc as dp
from daskproc.backends import BackendChoice
from tests.percentiles.samples import at_ranks, sample
from tests.support import need, python

LIMIT = 16 << 20


@pytest.fixture
def small_device(kernels, monkeypatch):
    """A device that fails, as a GPU does, past `LIMIT` bytes of buffers. Gives their peak."""
    from daskproc.backends.opencl.driver import cl
    from daskproc.backends.opencl.memory import Account

    device = BackendChoice("opencl", 1).resolve(np.dtype("f4")).template.device
    monkeypatch.setattr(device, "account", Account(LIMIT))
    monkeypatch.setattr(device, "_threads", threading.local())
    live, totals = {}, []

    class Counted(cl.Buffer):
        def __init__(self, context, flags, *arguments):
            super().__init__(context, flags, *arguments)
            if not flags & cl.mem_flags.ALLOC_HOST_PTR:
                live[id(self)] = self.size
                totals.append(sum(live.copy().values()))
                if totals[-1] > LIMIT:
                    raise MemoryError

        def release(self):
            live.pop(id(self))
            super().release()

        def __del__(self):
            live.pop(id(self), None)

    monkeypatch.setattr(cl, "Buffer", Counted)
    return lambda: max(totals)


def test_threads_wait_for_the_devices_memory(small_device):
    stack = np.asfortranarray(sample("bell", (250, 1001), "f4"))
    ranks, threads = np.arange(0, 1001, 250), 32
    expected, together = at_ranks(stack, ranks), threading.Barrier(threads)

    def work(_):
        backend = BackendChoice("opencl", 1).resolve(stack.dtype)
        together.wait()
        try:
            return np.array_equal(backend.select(stack, ranks), expected)
        finally:
            together.wait()  # idle threads must not starve the rest

    with ThreadPoolExecutor(threads) as pool:
        assert all(pool.map(work, range(threads)))
    assert small_device() > 2 * stack.nbytes


def test_an_operation_that_fails_gives_its_memory_back(small_device, monkeypatch):
    from daskproc.backends.opencl.queues import Queue

    def fail(queue, *_):
        queue.buffer("scratch", LIMIT * 3 // 4)
        raise KeyboardInterrupt

    rows = sample("bell", (3, 1001), "f4")
    with monkeypatch.context() as patch:
        patch.setattr(Queue, "launch", fail)
        with pytest.raises(KeyboardInterrupt):
            dp.median(rows, 1, backend="opencl")
    with ThreadPoolExecutor(1) as thread:
        found = thread.submit(dp.median, rows, 1, backend="opencl").result(60)
    np.testing.assert_array_equal(found, np.median(rows, 1))


@pytest.mark.thorough
def test_damage_to_pocls_cache_costs_a_compile(tmp_path):
    def run(cache):
        job = "import daskproc as dp; print(dp.median([1.0, 5.0, 3.0], backend='opencl'))"
        done = python("-c", job, env=os.environ | {"POCL_CACHE_DIR": str(cache)})
        assert done.stdout == "3.0\n", done.stderr
        return {path: path.stat().st_ino for path in cache.rglob("*.so")}

    first = run(tmp_path / "whole")
    need(first, "the device is not PoCL's")
    assert run(tmp_path / "whole") == first
    damage = {"empty": lambda data: b"", "zeroed": lambda data: data[:99].ljust(len(data), b"\0")}
    for name, spoil in damage.items():
        cache = shutil.copytree(tmp_path / "whole", tmp_path / name)
        for path in filter(os.path.isfile, cache.rglob("*")):
            path.write_bytes(spoil(path.read_bytes()))
        if name == "empty":  # as after a crash, before the seals were made
            for seal in cache.rglob("*.seal"):
                seal.unlink()
        run(cache)
