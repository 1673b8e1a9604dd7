"""What a step is: a registered function, with one way in and out for arrays, and a history.

Nothing here imports Dask or xarray until an argument needs them.
"""

from daskproc.steps.decorator import Step, step, step_of
from daskproc.steps.history import HistoryEntry, recorded
from daskproc.steps.kinds import ArrayT
from daskproc.steps.registry import STEPS

__all__ = ["STEPS", "ArrayT", "HistoryEntry", "Step", "recorded", "step", "step_of"]
