"""The kernels for GPUs under Oclgrind. PoCL runs work-items in turn, which hides their races."""

import re
import shutil
import subprocess
import sys

from tests.support import ROOT, need


def simulate(*arguments):
    """Oclgrind reports races and stray accesses on stderr, and leaves the exit status alone."""
    need(shutil.which("oclgrind"), "Oclgrind is not installed; run `apt install oclgrind`")
    checks = ["--data-races", "--max-errors", "3", "--num-threads", "1"]
    script = [sys.executable, "-m", "tests.opencl.simulated", *map(str, arguments)]
    command = ["oclgrind", *checks, *script]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)


def test_no_kernel_has_a_race():
    launched = set()
    for width in (1, 2, 4, 8):
        done = simulate(width)
        assert (done.returncode, done.stderr) == (0, ""), f"{width} bytes: {done.stderr}"
        launched |= set(done.stdout.split())
    source = "".join(path.read_text() for path in (ROOT / "daskproc/kernels").glob("[gw]*/*.cl"))
    assert launched == set(re.findall(r"__kernel void (\w+)", source))


def test_a_missing_barrier_is_found():
    assert "data race" in simulate(1, 0).stderr
