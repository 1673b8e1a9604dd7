"""Seeded sinograms with the defects of real scans, whose axis of rotation is known."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d, map_coordinates

ORDERS = ("plain", "closed", "wrapped", "descending", "uneven", "interlaced", "golden", "few")
SAMPLES = ("fitting", "fitting", "wide", "small", "symmetric")


class Phantom(NamedTuple):
    sinogram: np.ndarray
    degrees: np.ndarray
    center: float
    traits: tuple[str, ...]


def angles(rng, order: str, span: float, width: int) -> np.ndarray:
    count = int(rng.integers(30, 70) if order == "few" else rng.uniform(0.5, 1.5) * width)
    count = int(count * span / 180) + int(rng.integers(2))
    degrees = np.linspace(0, span, count, endpoint=order == "closed")
    if order == "wrapped":
        return (degrees + rng.uniform(190, 350)) % 360 - rng.choice([0, 180])
    if order == "descending":
        return rng.uniform(-90, 180) - degrees
    if order == "uneven":
        degrees = degrees + rng.uniform(-0.4, 0.4, count) * span / count
        return degrees + rng.uniform(-0.08, 0.08) * span * np.sin(2 * np.pi * degrees / span)
    if order == "interlaced":
        return np.concatenate([degrees[start::4] for start in (0, 2, 1, 3)])
    return np.arange(count) * span * 0.6180339887 % span if order == "golden" else degrees


def discs(rng, radians, offsets, radius, is_symmetric):
    """Exact projections of a large disc with denser discs and pores in it."""
    shift = rng.uniform(-1, 1, 2) * (0.003 if is_symmetric else 0.1)
    shapes = [(*shift, 0.9, 0.5)]
    # The details of a wide sample are as large, and as many to a view, as those of one that fits.
    views = max(1, 2 * radius / len(offsets))
    for _ in range(rng.integers(0, 3) if is_symmetric else int(rng.integers(4, 40) * views)):
        place = 0.72 * np.sqrt(rng.random()) * np.exp(2j * np.pi * rng.random())
        density = rng.uniform(-0.4, 1.5) * (0.2 if is_symmetric else 1)
        shapes.append((place.real, place.imag, rng.uniform(0.02, 0.14) / views, density * views))
    total = 0
    for x, y, size, density in shapes:
        miss = offsets / radius - (x * np.cos(radians) + y * np.sin(radians))[:, None]
        total = total + 2 * density * np.sqrt(np.maximum(size**2 - miss**2, 0))
    return total


def textures(rng, radians, offsets, radius, is_symmetric):
    """Sums along rays through the pixels of a porous block or, if symmetric, of a filled tube."""
    side = int(np.clip(2 * radius, 32, 160))
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    field = gaussian_filter(rng.normal(size=(side, side)), rng.uniform(1, 4))
    if is_symmetric:
        distance = np.hypot(x, y)
        image = 2.0 * ((distance < 0.9) & (distance > 0.75)) + 0.1 * (field > 0) * (distance < 0.75)
    else:
        corner = rng.uniform(0, np.pi)
        u, v = x * np.cos(corner) + y * np.sin(corner), y * np.cos(corner) - x * np.sin(corner)
        is_solid = field > rng.uniform(-1, 0.5) * field.std()
        image = is_solid * (abs(u - 0.1) < rng.uniform(0.3, 0.6)) * (abs(v) < rng.uniform(0.3, 0.6))
    image, line = gaussian_filter(image.astype(float), 0.6), np.linspace(-1, 1, side)
    rows = []
    for angle in radians:
        x = line[:, None] * np.cos(angle) - line * np.sin(angle)
        y = line[:, None] * np.sin(angle) + line * np.cos(angle)
        rays = map_coordinates(image, (np.array([y, x]) + 1) * (side - 1) / 2, order=1)
        rows.append(np.interp(offsets / radius, line, rays.sum(axis=1) * 2 / side, 0, 0))
    return np.array(rows)


def air(rng, radians, offsets, radius, is_symmetric):
    return np.zeros((len(radians), len(offsets)))


def measured(rng, attenuation: np.ndarray) -> np.ndarray:
    """With photon noise, blur, stripes, a dead column, zingers, and a beam that drifts."""
    count, width = attenuation.shape
    photons = 10 ** rng.uniform(3, 5)
    gain = 1 + rng.normal(0, rng.choice([0, 0.003, 0.01, 0.02]), width)
    for start in rng.integers(0, width, rng.integers(0, 6)):
        gain[start : start + rng.integers(1, 7)] *= 1 + rng.uniform(-0.1, 0.1)
    time, across = np.linspace(0, 1, count)[:, None], np.linspace(-1, 1, width)
    beam = 1 + time * (rng.uniform(-0.05, 0.05) + np.polyval(rng.normal(0, 0.01, 3), across))
    beam = beam * rng.normal(1, 0.003, (count, 1))
    counts = rng.poisson(photons * beam * np.exp(-attenuation)).astype(float)
    counts = gaussian_filter1d(counts, rng.uniform(0.1, 1)) * gain
    counts[rng.random(counts.shape) < rng.choice([0, 2e-4, 2e-3])] += photons * rng.uniform(0.5, 5)
    if rng.random() < 0.3:
        counts[:, rng.integers(width)] = photons
    return -np.log(np.maximum(counts, 1) / photons).astype(np.float32)


def phantom(seed: int, family=discs, widths=(128, 160, 256, 320, 512, 640)) -> Phantom:
    rng = np.random.default_rng(seed)
    width, order, sample = (rng.choice(choices).item() for choices in (widths, ORDERS, SAMPLES))
    span = rng.choice([180, 360, rng.uniform(181, 260)], p=[0.55, 0.35, 0.1])
    # From the nearer edge. A whole turn may overlap by as little as a twentieth of the detector.
    margin = max(6, width * rng.uniform(0.025 if span == 360 else 0.12, 0.5))
    center = margin if rng.random() < 0.5 else width - 1 - margin
    radius = {
        "wide": width * rng.uniform(0.6, 1.3),
        "small": max(10, width * rng.uniform(0.04, 0.12)),
    }.get(sample, (width - margin if span == 360 and sample == "fitting" else margin))
    degrees = angles(rng, order, span, width)
    offsets = np.arange(width) - center
    exact = family(rng, np.radians(degrees), offsets, radius, sample == "symmetric")
    exact *= rng.uniform(0.4, 2.5) / max(exact.max(), 1e-9)
    name = {180: "half turn", 360: "whole turn"}.get(span, "over a half turn")
    return Phantom(measured(rng, exact), degrees, center, (name, order, sample))
