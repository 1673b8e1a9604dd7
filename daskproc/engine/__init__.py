"""The engine plans a whole job, builds its one graph, and runs it. See docs/architecture.md."""

from daskproc.engine.jobs import Job
from daskproc.engine.passes import Grid, Place, Target
from daskproc.engine.planner import plan
from daskproc.engine.report import JobPlan
from daskproc.engine.running import compute, in_best_chunks, in_this_thread, to_dask
from daskproc.engine.scattering import run_each
from daskproc.engine.sinks import Boxes, Output, Sink

__all__ = [
    "Boxes",
    "Grid",
    "Job",
    "JobPlan",
    "Output",
    "Place",
    "Sink",
    "Target",
    "compute",
    "in_best_chunks",
    "in_this_thread",
    "plan",
    "run_each",
    "to_dask",
]
