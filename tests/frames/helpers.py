import math

import numpy as np

import daskproc as dp


def counting(*shape, dtype=int, **labels):
    """Some values, each of which is its own place in C order, and the same as `Data`."""
    values = np.arange(math.prod(shape)).reshape(shape).astype(dtype)
    return values, dp.from_array(values, **labels)


def hollow(*shape, dtype="uint16", **labels):
    """Data of any size that takes no memory."""
    return dp.from_array(np.broadcast_to(np.zeros((), dtype), shape), **labels)


def batches_of(frames, **options):
    """The first element of each frame of each batch that a function gets, in order."""
    seen = []

    def note(batch):
        seen.append(batch.reshape(len(batch), -1)[:, 0].tolist())
        return np.zeros(len(batch))

    frames.map(note, dtype=float, shape=(), **options).compute()
    return sorted(seen)
