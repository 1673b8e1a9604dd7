"""Freed blocks are used again, or a job would take more than its plan says."""

import sys

import pytest

from tests.support import ROOT, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's VmHWM")

GROWING_BLOCKS = """
import numpy as np, daskproc as dp
from pathlib import Path

def resident(key):
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) << 10

def run(*sizes):
    def work(frame):
        np.ones(int(frame.max()) << 20 if frame.max() in sizes else 0, "u1")
        return frame

    data = dp.from_array(np.float32(sizes)[:, None, None])
    job = data.frames("projection", max_frames="single").map(work)
    job.compute(scheduler="threads", num_workers=1)

run(0, 0)
Path("/proc/self/clear_refs").write_text("5")
idle = resident("VmRSS")
run(24, 24, 26)
print((resident("VmHWM") - idle) >> 20)
"""


def test_a_new_process_keeps_no_freed_block_beside_a_slightly_larger_one():
    done = python("-c", GROWING_BLOCKS, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert 20 < int(done.stdout) < 40
