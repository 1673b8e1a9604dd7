"""A raw scan to 8-bit TIFF sinograms, by way of algotom's stripe filter.

python remove_stripes.py SCAN FOLDER
"""

import sys

from algotom.prep.removal import remove_stripe_based_sorting

import daskproc as dp

path, folder = sys.argv[1:]

clean = dp.tomo.normalize(dp.tomo.open_scan(path), minus_log=True)
sinograms = clean.frames("sinogram", max_frames="single")
print(sinograms.plan)

filtered = sinograms.map(remove_stripe_based_sorting, size=11, temporaries=8)
small = dp.rescale(filtered, percentiles=(0.1, 99.9), dtype="uint8")
print("Wrote", dp.save(small, f"{folder}/", pattern="sinogram"))
