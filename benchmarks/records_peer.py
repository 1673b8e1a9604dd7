"""MindSpore's side of `benchmarks.records`. It answers each JSON line with the seconds it took."""

import json
import sys
import time

import numpy as np
from mindspore.dataset import MindDataset
from mindspore.mindrecord import FileWriter


def write(path, values_path, batch):
    values = np.load(values_path)
    rows = [{"image": image, "label": number} for number, image in enumerate(values)]
    started = time.perf_counter()
    writer = FileWriter(path)
    image = {"type": "float32", "shape": list(values.shape[1:])}
    writer.add_schema({"image": image, "label": {"type": "int64"}})
    for first in range(0, len(rows), batch):
        writer.write_raw_data(rows[first : first + batch])
    writer.commit()
    return time.perf_counter() - started


def read(path, workers):
    started = time.perf_counter()
    dataset = MindDataset(path, shuffle=True, num_parallel_workers=workers)
    labels = [row["label"] for row in dataset.create_dict_iterator(1, output_numpy=True)]
    seconds = time.perf_counter() - started
    assert sorted(labels) == list(range(len(labels)))
    return seconds


for line in sys.stdin:
    action, *arguments = json.loads(line)
    print({"write": write, "read": read}[action](*arguments), flush=True)
