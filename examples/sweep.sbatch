#!/bin/bash
#SBATCH --nodes=4 --ntasks-per-node=1 --cpus-per-task=8 --gpus-per-node=1 --requeue
# Submit it from a folder that every node can see.
export CDFSL_WORKDIR=${CDFSL_WORKDIR:-$PWD/cdfsl-runs}
file=$CDFSL_WORKDIR/head-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
cdfsl-bench node --address-file "$file" &
until [ -e "$file" ]; do kill -0 $! || exit 1; sleep 2; done
head=$(cat "$file")
others=$((SLURM_JOB_NUM_NODES - 1))
if ((others)); then
  # Some versions of SLURM do not pass --cpus-per-task on to srun.
  srun --nodes=$others --ntasks=$others --cpus-per-task="$SLURM_CPUS_PER_TASK" --exclude="$SLURMD_NODENAME" \
    cdfsl-bench node --address "$head" &
fi
exec cdfsl-bench sweep my.yaml --address "$head"
