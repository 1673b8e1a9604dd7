"""Reconstruct a scan on workers that dask-jobqueue asks Slurm for.

    python slurm_jobqueue.py SCAN.nxs VOLUME.nxs [--jobs 4] [--adapt]

Run it on a login node. It needs dask-jobqueue and daskproc[tomo]. Adapt the sizes and the
interface, and let SCRATCH name a file system that all nodes share.
"""

import argparse
import os
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client

import daskproc as dp

parser = argparse.ArgumentParser()
parser.add_argument("scan")
parser.add_argument("volume")
parser.add_argument("--jobs", type=int, default=4, help="how many batch jobs may run at once")
parser.add_argument("--adapt", action="store_true", help="keep batch jobs only while there is work")
arguments = parser.parse_args()

scratch = Path(os.environ["SCRATCH"], "daskproc")
scratch.mkdir(parents=True, exist_ok=True)
dask.config.set({"temporary-directory": str(scratch)})

cluster = SLURMCluster(
    cores=4,
    processes=1,  # the kernels release the GIL, so one process can use all of a job's cores
    memory="16GiB",
    walltime="01:00:00",
    interface="ib0",
    # Without a certificate, anyone who can reach the scheduler could run code as you.
    security=True,
    shared_temp_directory=str(scratch),
    scheduler_options={"dashboard_address": "127.0.0.1:0"},
)
# A job that has lost all its workers waits an hour for the queue to give it another.
with cluster, Client(cluster), dp.scheduler(timeout=3600):
    if arguments.adapt:
        cluster.adapt(maximum_jobs=arguments.jobs)
    else:
        cluster.scale(jobs=arguments.jobs)
    clean = dp.tomo.normalize(dp.tomo.open_scan(arguments.scan), minus_log=True)
    dp.save(dp.tomo.reconstruct(clean), arguments.volume)
