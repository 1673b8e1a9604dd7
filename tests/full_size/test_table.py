"""The table is complete, and its rows for CI are right and stay within their plans."""

import json
import shutil
import sys

import pytest

import daskproc as dp
from daskproc.readers.registry import READERS
from daskproc.saving.registry import WRITERS
from tests.full_size.measuring import fault
from tests.full_size.table import ALL, NOT_STEPS, ROWS
from tests.support import ROOT, python

IN_CI = [row.title for row in ALL if row.in_ci]


def public_names():
    names = set(dp.__all__)
    for module in ("tomo", "records"):
        names |= {f"{module}.{name}" for name in getattr(dp, module).__all__}
    for kind in (dp.Data, dp.Frames, dp.Patches):
        public = (name for name in dir(kind) if not name.startswith("_"))
        names |= {f"{kind.__name__}.{name}" for name in public if callable(getattr(kind, name))}
    names |= {f"reader:{reader.name}" for reader in READERS.built_in()}
    return names | {f"writer:{writer.maker.__name__}" for writer in WRITERS.built_in()}


def test_every_public_step_reader_and_writer_has_a_row():
    listed = {name for row in ALL for name in row.covers.split()} | set(NOT_STEPS.split())
    assert public_names() - listed == set(), "add rows for these to tests/full_size/table.py"
    assert listed - public_names() == set(), "these are not public"
    assert len(ROWS) == len(ALL), "two rows have one title"


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("needs Linux's VmHWM")
    folder = tmp_path_factory.mktemp("full_size")
    done = python("-m", "tests.full_size.measuring", folder, *IN_CI, cwd=ROOT, timeout=600)
    shutil.rmtree(folder)
    assert done.returncode == 0, done.stderr
    return {row["title"]: row for row in map(json.loads, done.stdout.splitlines())}


@pytest.mark.parametrize("title", IN_CI)
def test_a_row_is_right_and_its_peak_is_within_its_plan(measured, title):
    problem = fault(measured[title])
    assert problem is None, problem
    assert measured[title]["peak"] > 1 << 20


def test_the_rows_have_every_kind_of_stage(measured):
    plans = "".join(row.get("plan", "") for row in measured.values())
    kinds = "in chunks", "in memory", "in scratch", "idle threads"
    assert [kind for kind in kinds if kind not in plans] == []
