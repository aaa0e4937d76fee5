#!/bin/bash
# Usage: sbatch serve.sbatch COMMAND...
# Slurm chooses the job's CPUs, and servepin divides them among the server's workers.
#SBATCH --job-name=servepin
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=04:00:00

set -euo pipefail
: "${1:?give the command of a server, as in: sbatch serve.sbatch python serve.py}"

# Where Slurm makes no cpuset, the binding is all that tells servepin which CPUs are the job's.
# Some releases of srun do not inherit --cpus-per-task.
exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --cpu-bind=cores servepin run -- "$@"
