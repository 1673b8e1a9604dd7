"""Samplers: frozen values that say which rows to take, and in what order."""

from daskproc.samplers.balanced import PK, WeightedRandom
from daskproc.samplers.base import Sampler
from daskproc.samplers.basic import Distributed, Random, Sequential, SkipFirstEpoch
from daskproc.samplers.listed import Custom, Subset, SubsetRandom
from daskproc.samplers.serial import from_json
from daskproc.samplers.splits import split

__all__ = [
    "PK",
    "Custom",
    "Distributed",
    "Random",
    "Sampler",
    "Sequential",
    "SkipFirstEpoch",
    "Subset",
    "SubsetRandom",
    "WeightedRandom",
    "from_json",
    "split",
]
