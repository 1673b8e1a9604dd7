"""Export a sample of a scan's projections: python export_scan.py SCAN OUT [DATASET]"""

import sys

import daskproc as dp

path, out, dataset = (*sys.argv[1:], None)[:3]

scan = dp.tomo.open_scan(path, dataset=dataset)
frames = dp.tomo.normalize(scan).frames("projection")
quartiles = frames.percentile([0, 25, 50, 75, 100], method="lower").T
fields = {"image": frames, "quartiles": quartiles, "angle": scan.projections.coords["angle"]}
dp.write_records(out, fields, sampler=dp.samplers.Random(num_samples=500, seed=0), shards=4)

records = dp.read_records(out)
print(len(records), "records; the first has the quartiles", records[0]["quartiles"])
