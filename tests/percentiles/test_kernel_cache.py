"""Kernels are compiled once and then loaded, also on a machine that is not in order."""

import io
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from daskproc.backends.simd import code_cache, compiler
from tests.support import ROOT, python

# Prints whether a kernel was used, and whether it had to be compiled.
STACK_MEDIAN = """
import sys, numpy as np, daskproc as dp
stack = np.random.default_rng(0).random((4, int(sys.argv[1]) // 4), "f4")
assert np.array_equal(dp.median(stack, 0), np.median(stack, 0))
print("llvmlite" in sys.modules, "numba" in sys.modules)
"""
NUMPY, LOADED, COMPILED = "False False\n", "True False\n", "True True\n"


def stack_median(size=1_000_000, cwd=None, **settings):
    settings = {name: str(value) for name, value in settings.items()}
    done = python("-c", STACK_MEDIAN, size, cwd=cwd, env=os.environ | settings)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def double(x):
    return 2 * x


def scaled_sum(values, factor, is_negated, out):
    out[0] = values.sum() * factor * (-1 if is_negated else 1)


def refuses_odd(x):
    if x % 2:
        raise ValueError
    return x


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """An empty cache, and a function that gets a kernel as a new process would."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))

    def compiled(*arguments):
        monkeypatch.setattr(compiler, "_loaded", {})
        return compiler.compiled(*arguments)

    return compiled


def test_a_million_values_get_a_kernel_that_one_process_compiles(tmp_path):
    assert stack_median(999_996, NUMBA_CACHE_DIR=tmp_path) == NUMPY
    with ThreadPoolExecutor(2) as pool:
        together = pool.map(lambda _: stack_median(NUMBA_CACHE_DIR=tmp_path), range(2))
    assert sorted(together) == [LOADED, COMPILED]


def test_numba_with_its_compiler_and_avx_turned_off(tmp_path):
    settings = {"NUMBA_CACHE_DIR": tmp_path, "NUMBA_DISABLE_JIT": 1}
    assert stack_median(**settings) == COMPILED
    assert stack_median(**settings, NUMBA_ENABLE_AVX=0) in (COMPILED, LOADED)


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache is set by XDG_CACHE_HOME")
def test_a_package_that_cannot_be_written_to_uses_the_users_cache(tmp_path, monkeypatch):
    # A file in the place of a folder stops even root from writing there.
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(ROOT / "daskproc", tmp_path / "daskproc", ignore=ignored)
    (package / "backends/simd/__pycache__").touch()
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    runs = [stack_median(cwd=tmp_path, XDG_CACHE_HOME=tmp_path / "user") for _ in range(2)]
    assert runs == [COMPILED, LOADED]


def test_no_writable_folder_is_needed(fresh, tmp_path):
    (tmp_path / "daskproc").touch()
    assert fresh(double, "int64")(21) == 42


def test_a_damaged_file_is_compiled_again(fresh, tmp_path):
    fresh(double, "int64")
    (path,) = tmp_path.rglob("*.kernel")
    sound = path.read_bytes()
    flipped = sound[:200] + bytes([sound[200] ^ 4]) + sound[201:]
    for damaged in (b"", sound[:-1], flipped):
        path.write_bytes(damaged)
        assert fresh(double, "int64")(21) == 42
        assert path.read_bytes() != damaged
        assert code_cache.read_or_make(path.stem, pytest.fail)


def test_code_under_another_kernels_name_is_not_run(fresh, tmp_path):
    fresh(double, "int64"), fresh(refuses_odd, "int64")
    shutil.copy(next(tmp_path.rglob("refuses_odd*.kernel")), next(tmp_path.rglob("double*.kernel")))
    assert fresh(double, "int64")(20) == 40


def test_a_full_disk_leaves_nothing_behind(fresh, tmp_path, monkeypatch):
    def fill_disk(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_disk)
    assert fresh(double, "int64")(21) == 42
    assert [path.suffix for path in (tmp_path / "daskproc").iterdir()] == [".lock"]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_gets_one_line_about_compiling(fresh, monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    compiler._announce.cache_clear()
    fresh(double, "int64"), fresh(double, "int32")
    assert screen.getvalue().count("compiling") == screen.getvalue().count("\n") == is_terminal


def test_a_kernel_checks_its_arrays_and_reports_exceptions(fresh):
    kernel = fresh(scaled_sum, "const int16[:, :]", "float32", "boolean", "float64[::1]")
    values, out = np.arange(24, dtype="i2").reshape(4, 6)[::-2, 1::2], np.zeros(4)
    kernel(values, 0.5, np.True_, out)
    assert out[0] == -values.sum() / 2
    for wrong in (out[::2], out.astype("f4"), out[None], np.broadcast_to(out, 4), [0.0]):
        with pytest.raises(TypeError, match="scaled_sum takes"):
            kernel(values, 0.5, True, wrong)
    with pytest.raises(RuntimeError, match="refuses_odd raised"):
        fresh(refuses_odd, "int64")(3)


def test_no_module_of_kernels_imports_numba():
    names = {path.stem for path in Path(compiler.__file__).parent.glob("[a-z]*.py")}
    imports = "".join(f"import daskproc.backends.simd.{name};" for name in names - {"translation"})
    assert python("-c", f"{imports} import sys; print('numba' in sys.modules)").stdout == "False\n"
