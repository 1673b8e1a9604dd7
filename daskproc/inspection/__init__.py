"""Looking at an array of any size: its statistics, a slice of it, and how it differs."""

from daskproc.inspection.differences import diff
from daskproc.inspection.statistics import stats
from daskproc.inspection.views import view

__all__ = ["diff", "stats", "view"]
