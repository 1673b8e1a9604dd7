"""A store that counts what it decodes, and arrays that count how many of their chunks are alive."""

import itertools
import time
import uuid
import weakref
from collections import Counter

import dask.array as da
import numpy as np

import daskproc as dp
from daskproc.sources import Stored

CUBE = np.random.default_rng(0).integers(0, 60000, (48, 40, 64)).astype("uint16")
PROJECTIONS = ((4,) * 12, (40,), (64,))


class CountingStore:
    """It stands for a file that never changes."""

    files = ()

    def __init__(self, values, storage_chunk):
        self.values, self.storage_chunk, self.shape, self.dtype = (
            values,
            storage_chunk,
            values.shape,
            values.dtype,
        )
        self.decoded, self.largest, self.name = [], 0, uuid.uuid4().hex

    def __fingerprint__(self):
        return self.name

    def data(self):
        return dp.Data(Stored(self), ("angle", "y", "x", "w")[: len(self.shape)])

    def read(self, box):
        touched = [
            {at // size for at in range(part.start, part.stop, part.step)}
            for part, size in zip(box, self.storage_chunk, strict=True)
        ]
        assert all(touched)
        self.decoded.extend(itertools.product(*touched))
        self.largest = max(self.largest, self.values[box].size)
        return np.array(self.values[box])

    def most_decodes(self):
        return max(Counter(self.decoded).values())


class Census:
    """Makes arrays of ones, and notes the most chunks that were in memory at once."""

    def __init__(self):
        self.alive, self.most, self.made = set(), 0, []

    def __dask_tokenize__(self):
        return id(self)

    def array(self, chunks):
        return da.map_blocks(self._make, chunks=chunks, meta=np.empty((0,) * len(chunks), "u2"))

    def _make(self, block_info):
        block, mark = np.ones(block_info[None]["chunk-shape"], "u2"), object()
        self.made.append(block_info[None]["chunk-location"])
        self.alive.add(mark)
        weakref.finalize(block, self.alive.discard, mark)
        self.most = max(self.most, len(self.alive))
        return block


class Counted:
    """A function that notes the number of each frame that it gets."""

    def __init__(self, function):
        self.function, self.frames = function, []

    def __call__(self, batch, frame_numbers):
        self.frames.extend(np.ravel(frame_numbers).tolist())
        return self.function(batch)

    def over(self, frames, **options):
        result = frames.map(self, frame_numbers=True, **options)
        self.frames.clear()  # the trial call
        return result


def slowly(value):
    time.sleep(0.2)
    return value


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def leftovers(folder):
    return list(folder.glob("daskproc-*"))
