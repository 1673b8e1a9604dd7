"""From one sinogram to the column of its axis of rotation, or to the reason why there is none.

Opposite sides of the scan (see `opposites.py`) are compared in the columns that both would cover if
the axis were at some column. The measure is the *evidence*: the logarithm of how much likelier the
sides are as two noisy views of one thing than as unrelated. Each band of frequencies adds to it as
far as the sides agree there, so noise and stripes need no settings. A column is given only if its
evidence is strong, well above that of any other match, and falls off within a pixel.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError
from daskproc.tomo.opposites import (
    Floats,
    Pairs,
    Seam,
    Sides,
    bands,
    middles,
    opposites,
    tapered,
)

_NARROWEST_OVERLAP = 6  # columns
_MATCHES_FOLLOWED = 5
# Limits for the evidence. benchmarks/center.py shows what a change to them does.
_LEAST_EVIDENCE, _AMPLE_EVIDENCE = 12, 60
# The next best match may have this share of the evidence, or the larger one if it is far behind.
_CLOSEST_RIVAL, _CLOSEST_RIVAL_IF_FAR, _FAR_BEHIND = 0.33, 0.7, 25
_BEYOND_STRIPES = 250  # more than a few stripes side by side were seen to give
_LEAST_FALL = 3  # at a pixel from the best column
# A band speaks against a column if it has less than this share of the expected correlation.
_LEAST_AGREEMENT = 0.7
# No band is trusted to agree better than this, since details also change between projections.
_BEST_CORRELATION = 0.99
# Slopes with less than this share of the sinogram's power count as noise.
_FAINTEST = 1e-3


class NoCenterError(ArgumentError):
    """A sinogram does not show where the axis of rotation is."""


class _Match(NamedTuple):
    evidence: float
    column: float
    fall: float  # of the evidence, at a pixel or more from the column


def sinogram_center(
    sinogram: Floats, degrees: Floats, search: tuple[float, float] | None = None
) -> float:
    """The column of the axis in one (angle, x) sinogram, in eighths of a pixel.

    Values are finite, except that a projection may be NaN throughout. It raises `NoCenterError`
    unless the column is certain to a pixel, and lies between the columns of `search`.
    """
    pairing = opposites(degrees)
    return matched_center(sinogram[pairing.projections], pairing, search)


def matched_center(
    rows: Floats, pairing: Pairs | Seam, search: tuple[float, float] | None = None
) -> float:
    """`sinogram_center`, from just those rows of the sinogram that `pairing.projections` lists."""
    is_known = np.isfinite(rows.sum(axis=1))
    if rows.shape[1] <= 2 * _NARROWEST_OVERLAP:
        raise NoCenterError(f"{rows.shape[1]} columns are too few to find a centre in")
    if not is_known[pairing.spread].any():
        raise NoCenterError("the values are all masked or not finite")
    if not (extent := float(np.ptp(rows[is_known], axis=1).max())):
        raise NoCenterError("no column stands out as the centre, since the projections are blank")
    spread = pairing.spread[is_known[pairing.spread]]
    clean = (rows / extent).astype(np.float32)
    # Spikes are told apart best without the stripes, and the stripes without the spikes.
    stripes = _stripes(clean[spread])
    clean[is_known] = _without_spikes(clean[is_known] - stripes)
    clean -= _stripes(clean[spread] + stripes) - stripes
    if (sides := pairing.sides(np.diff(clean), np.diff(stripes))) is None:
        raise NoCenterError("the opposite projections are masked or not finite")
    best = _certain_match(_Comparison(sides), *(search or (0, rows.shape[1] - 1)))
    if best.evidence < _BEYOND_STRIPES and _is_among_stripes(clean[spread], best.column):
        raise NoCenterError("no column stands out as the centre, other than that of some stripes")
    return best.column


def _certain_match(comparison: _Comparison, low: float, high: float) -> _Match:
    matches = comparison.matches()
    # The caller has ruled out what is outside the search, unless that fits far better.
    inside = [match for match in matches if low <= match.column <= high]
    best = inside[0] if inside and 2 * inside[0].evidence > matches[0].evidence else matches[0]
    rival = max((m.evidence for m in inside if abs(m.column - best.column) > 1), default=0)
    if best.evidence < _LEAST_EVIDENCE:
        raise NoCenterError("no column stands out as the centre, as in rows that hold only air")
    closest = _CLOSEST_RIVAL_IF_FAR if best.evidence - rival > _FAR_BEHIND else _CLOSEST_RIVAL
    if rival > closest * best.evidence:
        raise NoCenterError("no column stands out as the centre, since several fit about as well")
    # The faded ends of the compared columns always agree. A true match does not move with them.
    moves = [comparison.near(best.column + step, 2).column - best.column for step in (-1.5, 1.5)]
    is_vague = best.fall < _LEAST_FALL or (moves[0] < -1 and moves[1] > 1)
    # A plain sample gives little evidence, most of it from two edges, which one stripe can shift.
    if is_vague or (best.evidence < _AMPLE_EVIDENCE and comparison.outline_differs(best.column)):
        raise NoCenterError(
            f"the centre may be near column {best.column:.0f}, but the projections are too noisy, "
            "too smooth or too few to tell it to a pixel"
        )
    if not low <= best.column <= high:
        raise NoCenterError(
            f"the centre is at column {best.column:g}, beyond the limits of the search, which are "
            f"{low:g} and {high:g}"
        )
    return best


def _without_spikes(rows: Floats) -> Floats:
    """The rows without zingers and narrow bad columns."""
    from scipy.ndimage import median_filter

    bends = np.diff(rows[:: 1 + len(rows) // 64], 2)
    noise = float(np.median(np.abs(bends))) / (0.6745 * 6**0.5)  # if it is Gaussian
    size = 3 if rows.shape[1] < 100 else 5 if rows.shape[1] < 400 else 7
    # SciPy is many times faster on one row than along one axis of an image.
    smooth = np.array([median_filter(row, size, mode="mirror") for row in rows])
    is_spike = np.abs(rows - smooth) > 4 * noise
    return np.where(is_spike | (is_spike.mean(axis=0) > 0.25), smooth, rows)


def _stripe_window(width: int) -> int:
    """Twice the width of the widest stripe, and odd."""
    return 2 * min(max(2, width // 8), max(8, width // 64)) + 1


def _moving_columns(rows: Floats) -> NDArray[np.bool_]:
    """Where the values change with the angle far more than they do in most columns."""
    from scipy.ndimage import binary_opening

    # A stuck column moves only against the drifting beam, and the rest of the air only with it.
    some = rows[:: 1 + len(rows) // 64]
    both = [some, some - np.median(some, axis=1)[:, None]]
    motion = np.ptp(np.percentile(both, [10, 90], axis=1), axis=0).min(axis=0)
    return np.asarray(binary_opening(motion > max(4 * np.median(motion), motion.max() / 8)))


def _is_among_stripes(rows: Floats, column: float) -> bool:
    """Whether the rows show little but a narrow thing at `column` that stays in place.

    Stripes that lie side by side are too wide for `_stripes`, and match their own mirror image.
    """
    from scipy.ndimage import median_filter

    still, size = rows.mean(axis=0), _stripe_window(rows.shape[1])
    broad = median_filter(still, 2 * size + 1, mode="nearest")
    is_near = np.abs(np.arange(len(still)) - column) < size / 2
    stands_out = np.abs(still - broad)[is_near].max() > np.ptp(broad) / 2
    return bool(stands_out and not _moving_columns(rows)[is_near].any())


def _stripes(rows: Floats) -> Floats:
    """What is narrow and stays in place. A thin rod on the axis cannot be told from it."""
    from scipy.ndimage import binary_dilation, gaussian_filter1d, median_filter

    still: Floats = rows.mean(axis=0)
    size = _stripe_window(len(still))
    smooth = median_filter(still, size, mode="nearest")
    # A narrow sample is not to be taken for a stripe.
    in_sample = np.abs(smooth - np.median(smooth)) > np.ptp(smooth) / 8
    if in_sample.sum() < 4 * size and np.ptp(smooth) > np.ptp(still) / 2:
        finer = median_filter(still, max(3, int(in_sample.sum()) // 4 | 1), mode="nearest")
        smooth = np.where(binary_dilation(in_sample, iterations=2), finer, smooth)
    # Nor is a narrow thing that moves, though its mean over the angles has a peak.
    is_moving = _moving_columns(rows)
    if is_moving.sum() < 4 * size:
        smooth = np.where(binary_dilation(is_moving, iterations=size // 4), still, smooth)
    # A median leaves the small stripes on a slope. An edge of the sample is far larger than those.
    rough = smooth - gaussian_filter1d(smooth, size / 6, mode="nearest")
    limit = 4 * np.median(np.abs(rough))
    stripes: Floats = still - smooth + np.clip(rough, -limit, limit)
    return stripes


class _Comparison:
    """The sides, laid over each other as an axis at one column or another would have them."""

    def __init__(self, sides: Sides) -> None:
        self.sides, self.last_column = sides, sides.one.shape[1]
        self.floor = _FAINTEST * float(np.mean(sides.one**2) + np.mean(sides.other**2)) + 1e-20

    def matches(self) -> list[_Match]:
        """The best matches on the whole detector, with the strongest first."""
        # Each try reaches a share of its overlap, so tries lie closer together near the edges.
        last = self.last_column
        count = int(np.log(last / _NARROWEST_OVERLAP) / np.log(1.25)) + 2
        margins = np.geomspace(_NARROWEST_OVERLAP / 2, last / 2, count)
        tries = [self.near(margin, 1 + margin / 6) for margin in margins]
        tries += [self.near(last - margin, 1 + margin / 6) for margin in margins[:-1]]
        followed: dict[float, _Match] = {}
        for _, column, _ in sorted(tries, reverse=True):
            if len(followed) < _MATCHES_FOLLOWED and all(abs(column - c) > 1 for c in followed):
                followed[column] = self.near(self.near(column, 3).column, 1)
        best = max(followed.values())
        best = max(best, *(self.near(best.column + step, 0.75) for step in (-2, -1, 1, 2)))
        # One try gives one match, so a rival close to the best must be looked for.
        reach = 2 + min(best.column, last - best.column) / 4
        return sorted([best, *followed.values(), self.near(best.column, reach, 1.5)], reverse=True)

    def near(self, column: float, reach: float, beyond: float = 0) -> _Match:
        """The best match within `reach` of `column`, or the best peak that is `beyond` it too."""
        overlap = _Overlap(self.sides, column, reach + 1, self.floor)
        evidence, columns = overlap.evidence(), overlap.columns
        is_allowed = np.abs(columns - overlap.middle) <= reach
        if beyond:
            is_peak = (evidence > np.roll(evidence, 1)) & (evidence >= np.roll(evidence, -1))
            is_allowed &= is_peak & (np.abs(columns - overlap.middle) > beyond)
        allowed = np.where(is_allowed, evidence, -np.inf)
        at = int(np.argmax(allowed))
        fall = evidence[at] - evidence[np.abs(columns - columns[at]) >= 1].max()
        # The top of the parabola through three places may be half way to the next.
        before, peak, after = evidence[[at - 1, at, at + 1]]
        is_top = before < peak > after
        eighths = round((after - before) / (2 * peak - before - after)) if is_top else 0
        return _Match(float(allowed[at]), float(columns[at] + eighths / 8), float(fall))

    def outline_differs(self, column: float) -> bool:
        """Whether the coarse shapes of the sides match well, but about another column than this."""
        overlap = _Overlap(self.sides, column, 3, self.floor)
        likeness = overlap.overall_correlation(2)
        return bool(
            likeness.max() > 0.97 and abs(overlap.columns[likeness.argmax()] - column) > 0.6
        )


class _Overlap:
    """The columns that both sides cover if the axis is at `column`, summed for each (group, band).

    `columns` are the places of the axis that are tried: each quarter of a pixel within `reach`.
    """

    def __init__(self, sides: Sides, column: float, reach: float, floor: float) -> None:
        from scipy.fft import irfft, next_fast_len, rfft

        last = sides.one.shape[1]
        doubled = int(np.clip(round(2 * column), _NARROWEST_OVERLAP, 2 * last - _NARROWEST_OVERLAP))
        quarters = np.arange(-int(4 * reach), int(4 * reach) + 1)
        self.middle, self.columns = doubled / 2, doubled / 2 + quarters / 4
        start, stop = max(0, doubled - last), min(last, doubled)
        shared = sides.one[:, start:stop], sides.other[:, last - stop : last - start]
        length = next_fast_len(stop - start + 2, real=True)
        one, other = (rfft(tapered(side), length) / (stop - start) ** 0.5 for side in shared)
        one, other = sides.profiles(one, other, length)

        starts = _band_starts(length)
        power = np.square(np.abs(one), dtype=float) + np.square(np.abs(other), dtype=float)
        self.power, squares, self.count = (
            np.add.reduceat(np.add.reduceat(terms, starts, axis=1), sides.groups)
            for terms in (power, power**2, np.ones(power.shape))
        )
        # A few strong terms that agree say less than many do.
        independent = np.minimum(1.5 * self.power**2 / (squares + 1e-300), self.count)
        self.independent = np.maximum(independent * (stop - start) / length - 0.5, 0)

        cross = np.add.reduceat(one * other.conj(), sides.groups)
        in_bands = np.zeros((len(cross), len(starts), cross.shape[1]), np.complex64)
        for band, ends in enumerate(itertools.pairwise([*starts, cross.shape[1]])):
            in_bands[:, band, slice(*ends)] = cross[:, slice(*ends)]
        # Moving the axis moves the mirror image twice as far, so these are half pixels of that.
        self.products = irfft(in_bands, 2 * length, norm="forward")[..., quarters % (2 * length)]
        self.frequencies = middles(length, starts)
        self.floor, self.poor_match = floor, sides.poor_match
        self.prospects = sides.prospects(self.power / self.count + floor, length, starts)

    def evidence(self) -> Floats:
        """For each of `columns`."""
        expected, is_certain, floor, weight = self.prospects
        power = self.power + self.count * (self.floor + floor)
        correlation = _BEST_CORRELATION * self.products / power[..., None]
        # Pixels sample the finest details too coarsely for those to be sure to agree.
        least = _LEAST_AGREEMENT * is_certain * expected * np.maximum(1 - self.frequencies / 2, 0)
        # The log-likelihood ratio of complex Gaussian terms, at the likeliest allowed correlation.
        fitted = np.clip(correlation, least[..., None], _BEST_CORRELATION)
        unshared = 1 - fitted**2
        gains = 2 * fitted * (correlation - fitted) / unshared - np.log(unshared)
        gains *= (weight * self.independent)[..., None]
        # The many bands that should hold only noise must not add up to something by chance.
        has_signal = np.clip(2 * expected, 0.1, 0.99)[..., None]
        evidence = np.logaddexp(np.log(has_signal) + gains, np.log1p(-has_signal)).sum(axis=(0, 1))
        # An edge agrees with its own mirror image in fine bands, but is its opposite on the whole.
        counted = evidence * np.clip((self.overall_correlation(1) - self.poor_match) / 0.4, 0, 1)
        return np.minimum(evidence, counted)

    def overall_correlation(self, coarseness: int) -> Floats:
        """For each of `columns`, with each band divided by this power of its frequency."""
        weights = (self.prospects.correlation**2 + 1e-3) / self.frequencies**coarseness
        power = float(np.sum(weights * self.power)) + 1e-300
        return np.tensordot(weights, self.products, 2) / power


def _band_starts(length: int) -> list[int]:
    """Where bands of at least three terms begin in the spectrum of `length` columns."""
    starts = [1]
    for _, part in bands(length):
        if starts[-1] + 3 <= part.start <= length // 2 - 2:
            starts.append(part.start)
    return starts
