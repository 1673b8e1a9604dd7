"""Read datasets in each of MindSpore's ways, append to them, and pickle what was read.

mindspore_records.py OUT.pickle FIRST_SHARD...
"""

import pickle
import sys

from mindspore.dataset import MindDataset
from mindspore.mindrecord import FileReader, FileWriter, MindPage


def iterated(path):
    dataset = MindDataset(path, shuffle=False, num_parallel_workers=1)
    return list(dataset.create_dict_iterator(num_epochs=1, output_numpy=True))


def visit(path):
    reader = FileReader(path, num_consumer=1)
    found = {"FileReader": list(reader.get_next()), "MindDataset": iterated(path)}
    reader.close()
    if "label" in found["FileReader"][0]:
        page = MindPage(path, num_consumer=1)
        page.category_field = "label"
        found["MindPage"] = page.read_at_page_by_name("1", 0, 1000)
    writer = FileWriter.open_for_append(path)
    # FileReader turns a small float into an int, which FileWriter then refuses.
    again = {n: float(v) if n == "time" else v for n, v in found["FileReader"][1].items()}
    writer.write_raw_data([again])
    writer.commit()
    found["appended"] = len(iterated(path))
    return found


with open(sys.argv[1], "wb") as out:
    pickle.dump({path: visit(path) for path in sys.argv[2:]}, out)
