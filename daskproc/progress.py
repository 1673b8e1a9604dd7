"""Running a graph with a progress bar."""

from __future__ import annotations

import sys
from typing import Any

import dask
from tqdm.dask import TqdmCallback


def compute(collection: Any, label: str) -> Any:
    """Compute `collection`. A terminal gets a progress bar; a pipe gets nothing."""
    with TqdmCallback(desc=label, unit="task", leave=False, disable=not sys.stderr.isatty()):
        return dask.compute(collection)[0]
