"""Train a small denoiser on patches of four phantom scans, and judge it on a fifth.

    python examples/train_denoiser.py

The model is one 5 x 5 convolution, so that NumPy can train it. `records.batches` feeds any other.
"""

import tempfile
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import daskproc as dp


def phantom_scan(rng):
    """Some turning balls, seen without noise and with a hundred photons a pixel."""
    turn, y, x = np.ix_(np.linspace(0, np.pi, 30), np.arange(-32, 32), np.arange(-48, 48))
    clean = np.ones((30, 64, 96))
    for across, along, up, radius in rng.uniform([-20, -20, -15, 6], [20, 20, 15, 20], (6, 4)):
        away = (x - across * np.cos(turn) - along * np.sin(turn)) ** 2 + (y - up) ** 2
        clean *= np.exp(-0.02 * np.sqrt(np.maximum(radius**2 - away, 0)))
    fields = {"noisy": rng.poisson(100 * clean) / 100, "clean": clean}
    return {k: dp.from_array(v, dims=("angle", "y", "x")).astype("f4") for k, v in fields.items()}


def windows_and_targets(batch):
    windows = sliding_window_view(batch["noisy"], (5, 5), axis=(1, 2)).reshape(-1, 25)
    return windows, batch["clean"][:, 2:-2, 2:-2].ravel()


def main():
    rng = np.random.default_rng(0)
    patches = dp.patches([phantom_scan(rng) for _ in range(5)], size={"y": 16, "x": 16})
    patches = patches.random(1500, flip=("y", "x"))
    parts = dp.samplers.split([0.8, 0.2], groups=patches.scans)

    with tempfile.TemporaryDirectory() as folder:
        train, validation = (
            dp.write_records(Path(folder, f"{name}.parquet"), patches, sampler=part)
            for name, part in zip(("train", "validation"), parts, strict=True)
        )
        weights = np.full(25, 1 / 25)
        for epoch in range(3):
            for batch in train.batches(32, dp.samplers.Random(), epoch=epoch):
                windows, targets = windows_and_targets(batch)
                # Taking out the mean keeps the sum of the weights at 1.
                detail = windows - windows.mean(axis=1, keepdims=True)
                weights -= 3 * detail.T @ (windows @ weights - targets) / len(targets)
        unseen = validation.batch(slice(None))
        print("trained on scans", np.unique(train.batch(slice(None), "scan")["scan"]))

    windows, targets = windows_and_targets(unseen)
    before, after = (np.std(guess - targets) for guess in (windows[:, 12], windows @ weights))
    print(f"error on scans {np.unique(unseen['scan'])}: {before:.4f} before, {after:.4f} after")


if __name__ == "__main__":
    main()
