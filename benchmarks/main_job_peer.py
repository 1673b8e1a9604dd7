"""The main job with dask, h5py, `np.percentile` and MindSpore's `FileWriter`, for `main_job`.

MindSpore's interpreter runs this, and borrows dask and h5py from the folder LIBRARIES.

    main_job_peer.py LIBRARIES SCAN OUT IDS.npy SHARDS
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(sys.argv[1])

import dask
import dask.array as da
import h5py
import numpy as np
from mindspore.mindrecord import FileWriter

BATCH_BYTES = 64 << 20


def export(scan, out, ids, shards):
    file = h5py.File(scan, rdcc_nbytes=0)
    images, keys = file["entry/data/data"], file["entry/data/image_key"][:]
    projections, angles = np.flatnonzero(keys == 0), file["entry/data/rotation_angle"][:]
    stack = da.from_array(images, chunks=(1, -1, -1))
    flat, dark = dask.compute(*(da.median(stack[keys == key], axis=0) for key in (1, 2)))
    dark = dark.astype(np.float32)
    beam = flat.astype(np.float32) - dark

    @dask.delayed
    def record(frame):
        image = (images[projections[frame]] - dark) / beam
        quartiles = np.percentile(image, (0, 25, 50, 75, 100), method="lower")
        angle = float(angles[projections[frame]])
        return {"image": image, "frame": frame, "quartiles": quartiles, "angle": angle}

    writer = FileWriter(out, shard_num=shards)
    writer.add_schema(
        {
            "image": {"type": "float32", "shape": list(dark.shape)},
            "frame": {"type": "int64"},
            "quartiles": {"type": "float32", "shape": [5]},
            "angle": {"type": "float64"},
        }
    )
    size = max(shards, BATCH_BYTES // dark.nbytes)
    with ThreadPoolExecutor(1) as background:  # one batch is written while the next is computed
        writing = background.submit(int)
        for first in range(0, len(ids), size):
            batch = dask.compute(*map(record, ids[first : first + size].tolist()))
            writing.result()
            writing = background.submit(writer.write_raw_data, list(batch))
        writing.result()
    writer.commit()
    # daskproc returns once its output is on the disk.
    for written in Path(out).parent.iterdir():
        with written.open("rb") as handle:
            os.fsync(handle.fileno())


started = time.perf_counter()
export(sys.argv[2], sys.argv[3], np.load(sys.argv[4]), int(sys.argv[5]))
print(json.dumps({"seconds": time.perf_counter() - started}))
