"""Export a scan, and train on it in NumPy batches, with a checkpoint after each.

    python train_from_records.py SCAN FOLDER [MOST_STEPS]

The model is a 3 x 3 filter that predicts each pixel from its neighbours. Stop the program at any
moment and run it again: it goes on from the same batch, and ends with the same weights.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import daskproc as dp

EPOCHS, BATCH, RATE = 3, 8, 0.05

scan, folder = sys.argv[1], Path(sys.argv[2])
steps_left = int(sys.argv[3]) if sys.argv[3:] else float("inf")

# "resume" writes whatever is missing: everything the first time, and nothing once it is done.
frames = dp.tomo.normalize(dp.tomo.open_scan(scan)).frames("projection")
records = dp.write_records(folder / "train.mindrecord", {"image": frames}, mode="resume")

# A sampler has no state, so the epoch and a position in it are all that a checkpoint needs.
sampler = dp.samplers.Random(seed=0)
checkpoint, partial = folder / "checkpoint.npz", folder / "partial.npz"
state = {"weights": np.zeros(8), "at": (0, 0)}
if checkpoint.exists():
    with np.load(checkpoint) as file:  # Windows cannot replace it while it is open
        state = dict(file)
weights, (first_epoch, position) = state["weights"], state["at"]

for epoch in range(first_epoch, EPOCHS):
    for batch in records.batches(BATCH, sampler, epoch=epoch, start=position):
        patches = sliding_window_view(batch["image"], (3, 3), (1, 2)).reshape(-1, 9)
        neighbours, centres = np.delete(patches, 4, axis=1), patches[:, 4]
        errors = neighbours @ weights - centres
        weights = weights - RATE * errors @ neighbours / len(errors)

        position += len(batch["image"])
        np.savez(partial, weights=weights, at=(epoch, position))
        partial.replace(checkpoint)
        print(f"epoch {epoch}, record {position}: loss {np.mean(errors**2):.5f}")
        if not (steps_left := steps_left - 1):
            sys.exit()
    position = 0
