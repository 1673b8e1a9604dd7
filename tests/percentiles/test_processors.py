"""The kernels for each kind of processor that this one can stand in for."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from llvmlite.binding import get_host_cpu_features

from daskproc.backends.simd.target import target
from tests.support import ROOT, cli, python

PROCESSORS = {
    "SSE4.2": ("nehalem", ["sse4.2", "popcnt"]),
    "AVX2": ("haswell", ["avx2", "popcnt"]),
    "AVX-512": ("skylake-avx512", ["avx512f", "avx512bw", "avx512vl", "avx512dq", "popcnt"]),
}


@pytest.mark.thorough
def test_each_processor_selects_rightly_and_reads_only_its_input():
    host, runs = get_host_cpu_features(), {}
    for name, (cpu, features) in PROCESSORS.items():
        if name != target().name and all(host.get(feature) for feature in features):
            flags = ",".join(f"+{feature}" for feature in features)
            runs.setdefault(name, {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": flags})

    def run(settings):
        return python("-m", "tests.percentiles.fenced", cwd=ROOT, env=os.environ | settings)

    with ThreadPoolExecutor(2) as pool:
        for name, done in zip(runs, pool.map(run, runs.values()), strict=True):
            assert (done.returncode, done.stdout.strip()) == (0, name), done.stderr


@pytest.mark.thorough
def test_compile_fills_the_cache():
    assert cli("compile", "--dtype", "uint16").returncode == 0
    job = "daskproc.median(numpy.ones((21, 99_999), 'u2'), 0); print('numba' in sys.modules)"
    assert python("-c", f"import daskproc, numpy, sys; {job}").stdout == "False\n"


@pytest.mark.thorough
def test_this_processors_kernels_read_only_their_input():
    done = python("-m", "tests.percentiles.fenced", cwd=ROOT)
    assert (done.returncode, done.stdout.strip()) == (0, target().name), done.stderr
