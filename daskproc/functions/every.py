"""Importing this registers the steps of this package."""

from daskproc.functions import filters, groups, numpy_functions, percentiles, robust, scaling, tiles

__all__ = ["filters", "groups", "numpy_functions", "percentiles", "robust", "scaling", "tiles"]
