"""Sources: arrays that can be read in any chunks, within the memory budget.

A Dask array's chunks are fixed, and changing them moves data. A source says how the data is
made, so slicing and a change of pattern reach down to the file and read just what is needed.
"""

from daskproc.sources.arrays import ArraySource, MemorySource, as_source
from daskproc.sources.base import Source
from daskproc.sources.picks import Pick, Picks, as_index, ascending, compose, simplest, take
from daskproc.sources.pointwise import PointwiseSource
from daskproc.sources.stored import Store, StoredSource

__all__ = [
    "ArraySource",
    "MemorySource",
    "Pick",
    "Picks",
    "PointwiseSource",
    "Source",
    "Store",
    "StoredSource",
    "as_index",
    "as_source",
    "ascending",
    "compose",
    "simplest",
    "take",
]
