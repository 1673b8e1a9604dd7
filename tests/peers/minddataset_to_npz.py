"""Read a dataset with MindSpore's MindDataset, and save its columns: FIRST_SHARD OUT.npz"""

import sys

import numpy as np
from mindspore.dataset import MindDataset

dataset = MindDataset(sys.argv[1], shuffle=False, num_parallel_workers=1)
rows = list(dataset.create_dict_iterator(num_epochs=1, output_numpy=True))
np.savez(sys.argv[2], **{name: np.stack([row[name] for row in rows]) for name in rows[0]})
