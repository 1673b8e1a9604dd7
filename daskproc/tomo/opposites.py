"""Which projections of a scan look along the same rays from opposite sides.

The projection at an angle is the mirror image, about the axis of rotation, of the one 180 degrees
on. A scan of well over a half turn has many such pairs. A half turn has only a seam, where its last
projections run on into the mirror images of its first ones.

Either kind gives two sides, as arrays of (profile, column), that are alike if one is mirrored about
the right column. It also sorts their spectra into groups, in each of which they are about equally
alike. `matching.py` then finds that column.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]
Spectra = NDArray[np.complexfloating[Any, Any]]

# The edges of the frequency bands, in radians for each pixel, half an octave apart.
_BAND_EDGES = np.array([1e-9, *np.pi * 2 ** (np.arange(-15, 0) / 2), 4])
_LEAST_TURN = 170  # degrees
_FEWEST_PAIRS, _MOST_PAIRS = 24, 360
_SEAM_PROJECTIONS = 16  # on each side
_SPREAD_PROJECTIONS = 96  # from all over a half turn, to tell its stripes by
_SEAM_PROFILES = 3  # what the two sides of a seam share fits in so many profiles for each band
_FITTING_ROUNDS = 4  # more would fit the noise
_STRIPES_LEFT = 0.4  # the error in what is taken out as stripes, as a share of its power
_LEAST_SHARED = 0.3  # the correlation below which such a profile is left out


def opposites(degrees: Floats) -> Pairs | Seam:
    """The way to compare opposite sides of a scan with these angles, which may be in any order.

    The result's `projections` are the numbers of those that it uses. Of these, it wants the stripes
    to be told from those at `spread`.
    """
    around, numbers = np.unique(np.round(degrees % 360, 4) % 360, return_index=True)
    # The scan begins after the widest gap on the circle, whatever its angles are called.
    start = int(np.argmax(np.diff(around, prepend=around[-1] - 360)))
    turned, numbers = (np.roll(around, -start) - around[start]) % 360, np.roll(numbers, -start)
    step = turned[-1] / max(1, len(turned) - 1)
    if len(turned) < 6:
        raise ArgumentError(f"a centre is found from at least 6 angles, not from {len(turned)}")
    if turned[-1] + step < _LEAST_TURN:
        raise ArgumentError(
            f"a centre is found from a half turn, not from {turned[-1] + step:.0f} degrees"
        )
    places = np.interp(turned[turned < 180] + 180, turned, np.arange(len(turned)), right=np.nan)
    near = np.flatnonzero(np.isfinite(places))
    places = places[near].round(2)
    gaps = turned[np.ceil(places).astype(int)] - turned[np.floor(places).astype(int)]
    is_close = gaps <= max(4 * step, 2)
    if is_close.sum() >= min(_FEWEST_PAIRS, 0.4 * len(turned)):
        stride = -(-int(is_close.sum()) // _MOST_PAIRS)
        return Pairs(numbers, turned, near[is_close][::stride], places[is_close][::stride])
    return Seam(numbers, turned)


def bands(length: int) -> Iterator[tuple[int, slice]]:
    """The number of each band, and its part of the real Fourier transform of `length` columns."""
    edges: list[int] = np.searchsorted(2 * np.pi * np.fft.rfftfreq(length), _BAND_EDGES).tolist()
    for band, (start, stop) in enumerate(itertools.pairwise(edges)):
        if start < stop:
            yield band, slice(start, stop)


def middles(length: int, starts: list[int]) -> Floats:
    """The mean frequency of each band that begins at `starts` in such a transform."""
    return np.pi * (np.add(starts, [*starts[1:], length // 2 + 1]) - 1) / length


class Pairs:
    """Projections, each with the one opposite to it, which may lie between two that were taken."""

    def __init__(self, numbers: Indices, degrees: Floats, near: Indices, places: Floats) -> None:
        """`numbers` are in the order of `degrees`. `near` and `places` count along both."""
        below, above = np.floor(places).astype(int), np.ceil(places).astype(int)
        used = numbers[np.array([near, below, above])]
        self.projections = np.unique(used)
        self.spread = np.arange(len(self.projections))
        self._rows = np.searchsorted(self.projections, used)
        self._share = (places % 1).astype(np.float32)[:, None]
        misses = (degrees[above] - degrees[below]) * np.minimum(places % 1, -places % 1)
        self._miss = float(np.radians(misses.mean()))

    def sides(self, slopes: Floats, stripes: Floats) -> Sides | None:
        """The two sides, unless too few of the projections were measured.

        `slopes` has the differences along each of `projections`, or NaN if it was not measured.
        `stripes` has those of what was taken out of every projection as stripes.
        """
        from scipy.fft import dct

        is_known = np.isfinite(slopes[:, 0])[self._rows].all(axis=0)
        if not is_known.any():
            return None
        (near, below, above), share = self._rows[:, is_known], self._share[is_known]
        far = slopes[below] * (1 - share) + slopes[above] * share
        # Along the angles, this sets what stays in place (the first profile) apart from what moves
        # slowly, and that from noise.
        one, other = (dct(side, axis=0, norm="ortho") for side in (slopes[near], far))
        stripe_power = _STRIPES_LEFT * len(near) * float(np.median(stripes**2))
        return _PairedSides(one, _mirrored(other), stripe_power, self._miss * slopes.shape[1])


class Seam:
    """The last projections of a half turn, and its first."""

    def __init__(self, numbers: Indices, degrees: Floats) -> None:
        """`numbers` are in the order of `degrees`, which rise from 0."""
        count = min(_SEAM_PROJECTIONS, len(numbers) // 2)
        ends = [numbers[-count:], numbers[:count]]
        spread = numbers[:: -(-len(numbers) // _SPREAD_PROJECTIONS)]
        self.projections = np.union1d(ends, spread)
        self.spread = np.searchsorted(self.projections, spread)
        self._rows = np.searchsorted(self.projections, ends)
        self._radians = np.radians([degrees[-count:] - 180, degrees[:count]])

    def sides(self, slopes: Floats, stripes: Floats) -> Sides | None:
        """As `Pairs.sides`."""
        from scipy.fft import rfft

        is_known = np.isfinite(slopes[:, 0])[self._rows]
        if is_known.sum(axis=1).min() < 2:
            return None
        one, other = (slopes[rows[known]] for rows, known in zip(self._rows, is_known, strict=True))
        radians = [side[known] for side, known in zip(self._radians, is_known, strict=True)]
        other, width = _mirrored(other), slopes.shape[1]
        *spectra, removed = (
            rfft(tapered(rows.astype(float)), norm="ortho") for rows in (one, other, stripes[None])
        )
        stripe_variance = float(np.median(stripes**2)) / 0.455  # if they are Gaussian
        frequencies, shared = 2 * np.pi * np.fft.rfftfreq(width), {}
        for band, part in bands(width):
            frequency, samples = frequencies[part].mean(), [side[:, part] for side in spectra]
            # Stripes stay in each side, as far as they were not taken out, or wrongly so.
            gone = np.mean(np.abs(removed[:, part]) ** 2)
            still = _STRIPES_LEFT * gone + max(stripe_variance * (1 - np.cos(frequency)) - gone, 0)
            if all(sample.any() for sample in samples):
                covariance = _covariance(samples, radians, frequency * width / 2, still)
                shared[band] = _shared_profiles(covariance, len(one))
        return _SeamSides(one, other, shared)


class Prospects(NamedTuple):
    """What to expect of each (group, band), before the sides are compared in it."""

    correlation: Floats  # about the true axis
    is_certain: NDArray[np.bool_]  # so that a far lower one speaks against a column
    floor: Floats  # the power that counts as noise even if it agrees
    weight: Floats  # of its evidence


class Sides:
    """The slopes along the rows of both sides. `other` is mirrored about the detector's middle."""

    one: Floats
    other: Floats
    groups: Indices  # the first profile of each
    # The overall correlation up to which a match counts for nothing.
    poor_match: float

    def profiles(self, one: Spectra, other: Spectra, length: int) -> tuple[Spectra, Spectra]:
        """The spectra of the profiles to compare, from those of `length` columns of the rows."""
        return one, other

    def prospects(self, power: Floats, length: int, starts: list[int]) -> Prospects:
        """For bands that begin at `starts` in such a spectrum, and have this mean `power`."""
        raise NotImplementedError


class _PairedSides(Sides):
    poor_match = 0.45

    def __init__(self, one: Floats, other: Floats, stripe_power: float, blur: float) -> None:
        """`blur` is how many pixels a detail may move between a projection and its opposite."""
        self.one, self.other, self.stripe_power, self.blur = one, other, stripe_power, blur
        self.groups = np.r_[0, 2 ** np.arange((len(one) - 1).bit_length())]

    def prospects(self, power: Floats, length: int, starts: list[int]) -> Prospects:
        frequencies, is_still = middles(length, starts), (self.groups == 0)[:, None]
        return Prospects(
            # The last group changes fastest with the angle, and is mostly noise.
            correlation=np.maximum(1 - 2 * power[-1] / power, 0),
            is_certain=~is_still,
            floor=is_still * self.stripe_power * (1 - np.cos(frequencies)),
            weight=np.where(is_still, 1, 1 / (1 + (frequencies * self.blur / 4) ** 2)),
        )


class _SharedProfiles(NamedTuple):
    of_one: Spectra  # the matrix that makes them from the rows of that side
    of_other: Spectra
    correlation: Floats


class _SeamSides(Sides):
    poor_match = 0.1

    def __init__(self, one: Floats, other: Floats, by_band: dict[int, _SharedProfiles]) -> None:
        self.one, self.other, self.by_band = one, other, by_band
        self.groups = np.arange(_SEAM_PROFILES)

    def profiles(self, one: Spectra, other: Spectra, length: int) -> tuple[Spectra, Spectra]:
        made = np.zeros((2, _SEAM_PROFILES, one.shape[1]), complex)
        for band, part in bands(length):
            if shared := self.by_band.get(band):
                made[:, :, part] = shared.of_one @ one[:, part], shared.of_other @ other[:, part]
        return made[0], made[1]

    def prospects(self, power: Floats, length: int, starts: list[int]) -> Prospects:
        each = np.zeros((_SEAM_PROFILES, length // 2 + 1))
        for band, part in bands(length):
            if shared := self.by_band.get(band):
                each[:, part] = shared.correlation[:, None]
        means = np.add.reduceat(each, starts, axis=1) / np.diff([*starts, each.shape[1]])
        return Prospects(means, np.ones(means.shape, bool), np.zeros(1), np.ones(1))


def tapered(slopes: Floats) -> Floats:
    """Rows that fade out at both ends, without the mean slope, which a drifting beam can give."""
    length = slopes.shape[1]
    from_end = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    window = np.sin(np.pi / 2 * np.minimum(from_end / (2 + length / 16), 1)) ** 2
    window = window.astype(slopes.dtype)
    return (slopes - (slopes @ window / window.sum())[:, None]) * window


def _mirrored(slopes: Floats) -> Floats:
    return -slopes[:, ::-1]


def _covariance(
    samples: list[Spectra], radians: list[Floats], rate: float, still: float
) -> Spectra:
    """How one band varies from angle to angle, on both sides of the seam and across it.

    A detail moves along the detector as the sample turns, so the phase of its spectrum turns at a
    steady rate: at most about `rate` radians for each radian. The power at each rate is fitted to
    the `samples` (angle, frequency) of each side, by the fixed point of the Gaussian likelihood.
    That says how details move across the gap of the seam. Comparing the last projection with the
    first alone would take their motion for an offset of the axis.

    `still` is the power of what stays in place within a side, but differs between the sides.
    """
    angles = np.concatenate(radians)
    resolution = np.pi / np.ptp(angles)
    reach = min(int(3 * rate / resolution) + 3, 3 * len(angles))
    rates = np.arange(-reach, reach + 1) * resolution
    waves = np.exp(1j * angles[:, None] * rates)
    seen = [sample @ sample.conj().T / sample.shape[1] for sample in samples]
    total = float(np.mean([matrix.diagonal().real.mean() for matrix in seen]))
    power = 1 / (1 + (rates / (rate / 2 + resolution)) ** 4)
    power *= total / power.sum() / 2
    noise = total / 2
    for _ in range(_FITTING_ROUNDS):
        # For each rate, and lastly for the noise: the power in the samples, and in the model.
        found, expected = np.zeros((2, len(rates) + 1))
        for side, matrix in zip(np.split(waves, [len(radians[0])]), seen, strict=True):
            model = (side * power) @ side.conj().T + noise * np.eye(len(side)) + still
            inverse = np.linalg.inv(model)
            whitened = inverse @ side
            found[:-1] += (whitened.conj() * (matrix @ whitened)).real.sum(axis=0)
            expected[:-1] += (whitened.conj() * side).real.sum(axis=0)
            found[-1] += np.trace(inverse @ matrix @ inverse).real
            expected[-1] += np.trace(inverse).real
        power *= found[:-1] / expected[:-1]
        noise = max(noise * found[-1] / expected[-1], 1e-3 * total)
    is_before = np.arange(len(angles)) < len(radians[0])
    covariance: Spectra = (waves * power) @ waves.conj().T + noise * np.eye(len(angles))
    return covariance + still * (is_before[:, None] == is_before)


def _shared_profiles(covariance: Spectra, count: int) -> _SharedProfiles:
    """The canonical correlation analysis of the first `count` rows and the others: the weighted
    sums of each that should be most alike. They are scaled to the strength of one row."""
    one = np.linalg.inv(np.linalg.cholesky(covariance[:count, :count]))
    other = np.linalg.inv(np.linalg.cholesky(covariance[count:, count:]))
    left, shared, right = np.linalg.svd(one @ covariance[:count, count:] @ other.conj().T)
    kept = min(_SEAM_PROFILES, int((shared > _LEAST_SHARED).sum()))
    scale = np.eye(_SEAM_PROFILES, kept) * np.sqrt(covariance[0, 0].real)
    correlation = np.pad(shared[:kept], (0, _SEAM_PROFILES - kept))
    of_one, of_other = scale @ left.conj().T[:kept] @ one, scale @ right[:kept] @ other
    return _SharedProfiles(of_one, of_other, correlation)
