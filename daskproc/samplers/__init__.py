"""Samplers: frozen values that say which rows to take, and in what order."""

from daskproc.samplers.base import Sampler
from daskproc.samplers.basic import Random, Sequential

__all__ = ["Random", "Sampler", "Sequential"]
