"""Flag radio interference in visibilities by median and MAD.

python flag_rfi.py VISIBILITIES.uvh5 FLAGS.zarr
"""

import sys
import warnings

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import daskproc as dp

HALO = 6  # channels on each side of the running median

# A dead baseline has no noise to measure. Its MAD is NaN, so nothing more is flagged in it.
warnings.filterwarnings("ignore", "All-NaN slice")


def flag(spectra, known, sigmas):
    """Both inputs are (spectra, channels), with the halo. The result is without."""
    amplitude = np.abs(spectra)
    bandpass = dp.median(sliding_window_view(amplitude, 2 * HALO + 1, axis=1), axis=2)
    excess, known = amplitude[:, HALO:-HALO] - bandpass, known[:, HALO:-HALO]
    # A channel that is its own median says nothing of the noise.
    mad = dp.nanmedian(np.abs(excess), axis=1, where=~known & (excess != 0), keepdims=True)
    return known | ~np.isfinite(excess) | (excess > sigmas * 1.4826 * mad)


path, out = sys.argv[1:]

spectra = dp.open(path).frames("spectrum")
known = dp.open(path, "/Data/flags").frames("spectrum")
flags = spectra.map(
    flag, known, sigmas=6, halo={"frequency": HALO}, pad_mode="reflect", temporaries=2 * HALO + 4
)
saved = dp.open(dp.save(flags, out))
print(f"{saved.array.mean().compute():.2%} of {saved.array.size} visibilities are flagged")
