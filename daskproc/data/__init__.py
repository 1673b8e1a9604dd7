"""`Data` and `Frames`: labels over a source, and the one way in for arrays and masks."""

from daskproc.data.core import Data, as_data, concat, from_array, renamed
from daskproc.data.frames import Frames
from daskproc.data.labelled import default_dims
from daskproc.data.labels import Coords, coordinate, units_of

__all__ = [
    "Coords",
    "Data",
    "Frames",
    "as_data",
    "concat",
    "coordinate",
    "default_dims",
    "from_array",
    "renamed",
    "units_of",
]
