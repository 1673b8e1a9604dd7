#!/bin/bash
# Export a scan on two nodes:  sbatch slurm_export.sh SCAN.nxs OUT
#
# Adapt the sizes, the interface and the scratch folder.

#SBATCH --job-name=daskproc-export
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --mem=64G
#SBATCH --time=01:00:00
# SIGTERM comes two minutes before the limit. Submit the job again to write the missing shards.
#SBATCH --signal=TERM@120

set -euo pipefail

# Here, activate an environment that has daskproc[mpi], and either pip's mpich or the site's MPI.
# MPICH and Intel MPI learn their ranks through pmi2, and Open MPI through pmix.
export SLURM_MPI_TYPE="${SLURM_MPI_TYPE:-pmi2}"

# Every node must see this folder, and OUT's, under one path.
export DASK_TEMPORARY_DIRECTORY="${SCRATCH:?name a shared scratch file system}/daskproc"
mkdir -p "$DASK_TEMPORARY_DIRECTORY"

# Rank 0 is the scheduler, rank 1 the client, and the other 14 are workers of 4 threads and 8 GiB.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    daskproc export "$1" "$2" --normalize --pattern sinogram --sample random --mode resume \
    --scheduler mpi --interface ib0
