"""A plugin for daskproc: two steps, and a format of raw frames that follow one line of JSON.

Install it with `pip install examples/plugin`, and `daskproc steps` lists its steps.
"""

import json

import numpy as np

import daskproc as dp


@dp.step(pattern="sinogram")
def remove_trend(sinogram, *, order: int = 1):
    """Subtract the slow drift of the beam, as a polynomial in the projection's number."""
    numbers = np.arange(len(sinogram))
    drift = np.polynomial.Polynomial.fit(numbers, np.ma.mean(sinogram, axis=1), order)
    return (sinogram - drift(numbers)[:, None]).astype("float32")


@dp.step
def contrast(data, *, percent: float = 1.0):
    """Clip the darkest and the brightest `percent` of all values."""
    return data.clip(dp.nanpercentile(data, percent), dp.nanpercentile(data, 100 - percent))


@dp.reader(".rawj")
def open_raw(path):
    with open(path, "rb") as file:
        header = json.loads(file.readline(1 << 20))
        start = file.tell()
    return np.memmap(path, header["dtype"], "r", start, tuple(header["shape"]))


@dp.writer(".rawj")
def write_raw(path, data, *, mark):
    if data.mask is not None:
        raise ValueError("a .rawj file cannot hold a mask; use data.filled(value)")
    header = {"version": 1, "mark": mark, "dtype": data.dtype.str, "shape": data.shape}
    with open(path, "wb") as file:
        file.write(json.dumps(header).encode() + b"\n")
        for frame in data:
            file.write(np.asarray(frame).tobytes())
