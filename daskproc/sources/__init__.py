"""Sources: lazy arrays, each of which can make any box of itself from boxes of its inputs.

They know nothing of Dask's graphs. `daskproc.engine` decides which boxes are made, and where.
"""

from daskproc.sources.arrays import DaskInput, Memory, OpenStore
from daskproc.sources.base import AxisDependency, Block, Source, always, ancestry, input_files, same
from daskproc.sources.cached import Cached
from daskproc.sources.identity import fingerprint
from daskproc.sources.reduced import Reduced, Reduction, Round
from daskproc.sources.rows import as_rows, from_rows
from daskproc.sources.shaping import (
    Concatenated,
    arrange,
    compact,
    elementwise,
    select,
    select_along,
    stretch,
)
from daskproc.sources.stored import Store, Stored

__all__ = [
    "AxisDependency",
    "Block",
    "Cached",
    "Concatenated",
    "DaskInput",
    "Memory",
    "OpenStore",
    "Reduced",
    "Reduction",
    "Round",
    "Source",
    "Store",
    "Stored",
    "always",
    "ancestry",
    "arrange",
    "as_rows",
    "compact",
    "elementwise",
    "fingerprint",
    "from_rows",
    "input_files",
    "same",
    "select",
    "select_along",
    "stretch",
]
