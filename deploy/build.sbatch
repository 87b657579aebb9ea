#!/usr/bin/env bash
# A whole build inside one Slurm allocation, with a worker for each core that the job gets.
# Activate the environment that has daskshard, then pass the arguments of `daskshard build`:
#
#   sbatch build.sbatch job.yaml -o /scratch/me/dataset
#   sbatch --cpus-per-task=64 --time=4:00:00 build.sbatch data/ -o out --standardize fare
#
# If the job is pre-empted, Slurm starts it again. If it runs out of time, submit it again.
# Either way, the build keeps its statistics and its finished shards.
#
#SBATCH --job-name=daskshard
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
# At least the memory that `daskshard build --dry-run` gives for a worker.
#SBATCH --mem-per-cpu=2G
#SBATCH --time=02:00:00
#SBATCH --requeue
#SBATCH --output=daskshard-%j.log
#SBATCH --open-mode=append
set -euo pipefail

# Not every site confines a job to its share, so the build is told what that is.
limits=(--workers "$SLURM_CPUS_PER_TASK")
if [ -n "${SLURM_MEM_PER_CPU:-}" ]; then
  limits+=(--memory-limit "${SLURM_MEM_PER_CPU}MiB")
elif [ "${SLURM_MEM_PER_NODE:-0}" -gt 0 ]; then
  limits+=(--memory-limit "$((SLURM_MEM_PER_NODE / SLURM_CPUS_PER_TASK))MiB")
fi

exec python -m daskshard build "${limits[@]}" "$@"
