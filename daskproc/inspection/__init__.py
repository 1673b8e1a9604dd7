"""Looking at an array of any size: its statistics, a slice of it, and how it differs."""

from daskproc.inspection.statistics import stats

__all__ = ["stats"]
