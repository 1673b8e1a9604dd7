"""Whether the flats saw a beam, and how much of a flat may be only noise.

A beam may light any part of the detector, so this is judged from whole frames. It is then the same
for every part of a scan that is corrected.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from daskproc.data import Data
from daskproc.errors import ArgumentError
from daskproc.readers.contents import listing
from daskproc.sources import Block, Cached, Source, always, same, select
from daskproc.sources.picks import Box

_COLUMNS, _DARKS = 64, 4  # about how many are looked at
_ENOUGH_PIXELS = 16  # to tell a missing beam from a dead spot
# Without a beam, a flat is as far below the dark as above it. This is the least ratio of the two,
# in summed squares. It takes a beam of about one standard deviation of the noise.
_LEAST_EXCESS = 50
_FAINTEST_FLAT = 0.1  # as a share of the brightest
_NOISE_LIMIT = 6  # standard deviations of the averaged flat less the averaged dark
# However noisy the darks are, a pixel with this share of the usual beam is not dead.
_SURELY_LIT = 0.1

# What is measured of each flat, less the dark.
_MEASURES = np.dtype(
    [(name, float) for name in ("above", "below", "share_below", "usual_beam", "noise")]
)


def noise_limit(
    flats: Data, darks: Data, numbers: Sequence[int], runs: Sequence[slice], average: str
) -> Source:
    """The flat less the dark up to which a pixel has only noise, with the shape (1, 1, 1).

    Computing it raises if the `average` of one of the `runs` of flats is spoilt by flats without a
    beam. The message calls the flats by their `numbers`.
    """
    height, width = flats.shape[1:]
    pixels = range(height), range(0, width, max(1, width // _COLUMNS))
    flat_samples, dark_samples = (
        stack._masked.each(select, [range(count), *pixels]).filled(np.nan, np.float32)
        for stack, count in ((flats, flats.shape[0]), (darks, min(darks.shape[0], _DARKS)))
    )
    measures = _Measures(flat_samples, dark_samples)
    run_numbers = [list(numbers[run]) for run in runs]
    limit = _NoiseLimit(measures, run_numbers, darks.shape[0], average)
    return Cached(limit, "the noise of the flats")


class _Measures(Source):
    title = "measuring the beam"
    is_costly = True

    def __init__(self, flats: Source, darks: Source) -> None:
        self.fixed_bytes = 56 * flats.shape[1] * flats.shape[2]
        image = [always(range(size)) for size in flats.shape[1:]]
        inputs = [(flats, [same(0), *image]), (darks, [always(range(darks.shape[0])), *image])]
        super().__init__(flats.shape[:1], _MEASURES, inputs)

    def apply(self, box: Box, *blocks: Block) -> Block:
        flats, darks = blocks
        with np.errstate(all="ignore"):
            dark = darks.mean(axis=0, dtype=float).astype(np.float32)
            changes = np.abs(_finite(darks[-1] - darks[0]))
            # Not a median, which is 0 for a detector that counts few photons.
            quiet = changes[changes <= np.percentile(changes, 99)]
            noise = float(np.sqrt(np.mean(quiet**2) / 2))
            return np.array([_measured(flat - dark, noise) for flat in flats], _MEASURES)


def _measured(beam: Block, dark_noise: float) -> tuple[float, ...]:
    negative = beam[beam < 0]
    share_below = negative.size / beam.size
    if not dark_noise and share_below > 0.01:  # with one dark, the shade shows the noise
        dark_noise = -float(np.median(negative)) / 0.6745
    # The median of three neighbours leaves out zingers and hot pixels.
    line = _finite(beam.T)
    if line.size >= _ENOUGH_PIXELS:
        low, high = np.minimum(line[:-2], line[1:-1]), np.maximum(line[:-2], line[1:-1])
        line = np.clip(line[2:], low, high)
    lit = np.maximum(line, 0)
    above, below = float(np.sum(lit**2, dtype=float)), float(np.sum((line - lit) ** 2, dtype=float))
    return above, below, share_below, above / (float(lit.sum()) or 1), dark_noise


def _finite(values: Block) -> Block:
    """The finite values, or one 0."""
    return values[is_finite] if (is_finite := np.isfinite(values)).any() else np.zeros(1)


class _NoiseLimit(Source):
    title = "checking the flats"

    def __init__(self, measures: Source, runs: list[list[int]], darks: int, average: str) -> None:
        self.runs, self.darks, self.average = runs, darks, average
        self.has_enough_pixels = measures.inputs[0].size >= _ENOUGH_PIXELS * measures.size
        super().__init__((1, 1, 1), float, [(measures, [always(range(measures.size))])])

    def apply(self, box: Box, *blocks: Block) -> Block:
        (flats,) = blocks
        if self.has_enough_pixels:
            self._require_beam(flats)
        # A median has up to pi / 2 times the variance of a mean.
        variance = np.pi / 2 * (1 / min(map(len, self.runs)) + 1 / self.darks)
        limit = _NOISE_LIMIT * np.median(flats["noise"]) * np.sqrt(variance)
        return np.full(self.shape, min(limit, _SURELY_LIT * np.median(flats["usual_beam"])))

    def _require_beam(self, flats: Block) -> None:
        above, below = flats["above"], flats["below"]
        is_noise = (above <= _LEAST_EXCESS * below) & (flats["share_below"] > 0.1)
        is_unlit = is_noise | (above <= _FAINTEST_FLAT**2 * np.median(above[above >= above.mean()]))
        if (below > _LEAST_EXCESS * above).all():
            raise ArgumentError(
                "the flats show no beam: they are darker than the darks. Are flats and darks "
                "swapped?"
            )
        if is_unlit.all():
            raise ArgumentError(
                "the flats show no beam: they are no brighter than the darks, apart from noise. "
                "Was the shutter closed? Give other flats with open_scan(flats=...) or --flats"
            )
        unlit = np.concatenate(self.runs)[is_unlit].tolist()
        for run in self.runs:
            count = len(set(run).intersection(unlit))
            if count and (self.average == "mean" or 2 * count >= len(run)):
                raise ArgumentError(
                    f"some flats show no beam, or under a tenth of it, and would spoil the "
                    f"{self.average}; leave them out with bad_flats. They are: {listing(unlit)}"
                )
