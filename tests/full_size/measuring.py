"""Runs rows of the table, each in a process of its own, and prints a line of JSON for each.

    python -m tests.full_size.measuring FOLDER TITLE...

Linux only. The allocator keeps the settings that a user's process has.
"""

import ctypes
import gc
import json
import multiprocessing
import shutil
import sys
import time
import traceback
from pathlib import Path

import dask
from dask.utils import parse_bytes

from tests.full_size.inputs import Inputs, counts
from tests.full_size.table import ROWS

THREADS = 2


def resident(key):
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{key}:")[1].split()[0]) << 10


def measure(title, folder):
    row, out = ROWS[title], folder / "out"
    settings = {"daskproc.memory": row.budget, "num_workers": THREADS}
    try:
        with dask.config.set({**settings, "temporary-directory": str(folder)}):
            # Loading code and kernels is no part of a job, so a first run does that. It runs on
            # this thread, as glibc returns all that this thread frees, but not all that others do.
            with dask.config.set(scheduler="sync"):
                planned(row, folder, out)[0]()
            run, plan = planned(row, folder, out)
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")
            idle, started = resident("VmRSS"), time.process_time()
            result = run()
            peak, seconds = resident("VmHWM") - idle, time.process_time() - started
            row.check(result)
    except Exception:
        return {"title": title, "error": traceback.format_exc()}
    finally:
        shutil.rmtree(out)
    budget = parse_bytes(row.budget)
    figures = {"peak": peak, "planned": plan.peak_bytes if plan else budget, "budget": budget}
    return {"title": title, **figures, "seconds": seconds, "plan": str(plan or "")}


def planned(row, folder, out):
    """A function that runs the row's job, and its plan if it has one."""
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    gc.collect()  # or flats and limits that an earlier run kept would be found again
    job = row.job(Inputs(folder), out)
    return (job.compute, job.plan) if hasattr(job, "plan") else (job, None)


def fault(measured):
    """What is wrong with a row's measurement, if anything is."""
    if "error" in measured:
        return measured["error"]
    if not measured["peak"] <= measured["planned"] <= measured["budget"]:
        sizes = ", ".join(f"{k} {measured[k] >> 20} MiB" for k in ("peak", "planned", "budget"))
        return f"{sizes}\n{measured['plan']}"
    return None


def measurements(titles, folder):
    counts()  # made once, for all of the processes
    for title in titles:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            yield pool.apply(measure, (title, folder))


if __name__ == "__main__":
    for measured in measurements(sys.argv[2:], Path(sys.argv[1])):
        print(json.dumps(measured), flush=True)
