"""The inputs of the table's rows. Libraries other than daskproc write them, on first use."""

import functools

import h5py
import numpy as np
from skimage.transform import iradon

import daskproc as dp

FRAME = HEIGHT, WIDTH = 2160, 2560
FRAMES, ANGLES = 12, 1801
CENTER, RADIUS, OFFSET = 1300.0, 300, 500  # of the axis, and of a disc that turns about it
THETA = np.arange(ANGLES) * 180 / ANGLES


@functools.cache
def counts():
    """A stack of detector frames, with noise, a gradient and a few zingers."""
    values = np.random.default_rng(0).integers(1000, 3000, (FRAMES, *FRAME), "u2")
    values += np.arange(WIDTH, dtype="u2")
    values.reshape(-1)[::997] = 60000
    values[:2] += 4000  # which serve as flats,
    values[2:4] //= 16  # and as darks
    return values


@functools.cache
def sinograms():
    """The exact attenuations of the disc, in 4 detector rows."""
    offsets = np.arange(WIDTH) - CENTER - OFFSET * np.cos(np.radians(THETA))[:, None]
    chords = 2 * np.sqrt(np.maximum(RADIUS**2 - offsets**2, 0)) / 1000
    return np.repeat(chords[:, None].astype("f4"), 4, axis=1)


def middle_of_slice(size):
    """scikit-image's reconstruction of the middle of a slice, which is all that it has time for."""
    centred = np.roll(sinograms()[:, 0], WIDTH // 2 - int(CENTER), axis=1)
    return iradon(centred.T, THETA, output_size=size, circle=False)


@functools.cache
def visibilities():
    """A UVH5 file's rows, for 4 times and 2160 baselines, with 2560 channels."""
    return (counts()[4:8] + 1j * counts()[8:12]).astype("c8").reshape(-1, WIDTH, 1)


class Inputs:
    """Files in a folder, each written once."""

    def __init__(self, folder):
        self.folder = folder

    def file(self, name, write):
        if not (path := self.folder / name).exists():
            write(path)
        return path

    @property
    def stack(self):
        """`counts`, with the axes angle, y and x."""
        return self._opened("stack.h5", counts)

    @property
    def attenuations(self):
        """`sinograms`, with the same axes."""
        return self._opened("sinograms.h5", sinograms)

    @property
    def scan_path(self):
        def write(path):
            with h5py.File(path, "w") as file:
                file["exchange/data_white"], file["exchange/data_dark"] = (
                    counts()[:2],
                    counts()[2:4],
                )
                file.create_dataset("exchange/data", data=counts()[4:], chunks=(1, *FRAME))
                file["exchange/theta"] = np.linspace(0, 180, FRAMES - 4)

        return self.file("scan.h5", write)

    @property
    def uvh5_path(self):
        def write(path):
            time, baseline = np.divmod(np.arange(len(visibilities())), HEIGHT)
            with h5py.File(path, "w") as file:
                file["Header/time_array"] = 2459000.5 + time * 1e-4
                file["Header/ant_1_array"], file["Header/ant_2_array"] = np.divmod(baseline, 64)
                file["Header/freq_array"] = np.arange(WIDTH) * 1e5
                file["Header/polarization_array"] = [-5]
                file["Data/visdata"] = visibilities()
                file["Data/flags"] = np.zeros(visibilities().shape, bool)

        return self.file("night.uvh5", write)

    def _opened(self, name, values):
        def write(path):
            with h5py.File(path, "w") as file:
                file.create_dataset("data", data=values(), chunks=(1, *values().shape[1:]))

        return dp.open(self.file(name, write), dims=("angle", "y", "x"))
