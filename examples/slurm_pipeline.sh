#!/bin/bash
# Run a pipeline that may outlast its time limit:  sbatch slurm_pipeline.sh RECON.yaml OUT SCAN...
#
# Shortly before the limit the job puts itself back in the queue, and then goes on from what it has
# finished. Adapt the sizes, the interface and the scratch folder.

#SBATCH --job-name=daskproc-run
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --mem=64G
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

set -euo pipefail

# Here, activate an environment that has daskproc[mpi], and either pip's mpich or the site's MPI.
# MPICH and Intel MPI learn their ranks through pmi2, and Open MPI through pmix.
export SLURM_MPI_TYPE="${SLURM_MPI_TYPE:-pmi2}"

# Every node must see this folder, and OUT, under one path.
export DASK_TEMPORARY_DIRECTORY="${SCRATCH:?name a shared scratch file system}/daskproc"
mkdir -p "$DASK_TEMPORARY_DIRECTORY"

# A job whose time is too short to finish anything must not come back for ever.
most_restarts=20

requeue() {
    if [ "${SLURM_RESTART_COUNT:-0}" -lt "$most_restarts" ]; then
        scontrol requeue "$SLURM_JOB_ID" # which sends SIGTERM to daskproc
    fi
    wait
}
trap requeue USR1

# The shell handles a signal only while it waits for a command in the background.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    daskproc run "$1" "${@:3}" -o "$2" --resume --scheduler mpi --interface ib0 &
wait $!
