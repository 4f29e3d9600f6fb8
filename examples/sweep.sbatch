#!/bin/bash
#SBATCH --nodes=4 --ntasks-per-node=1 --cpus-per-task=8 --gpus-per-node=1 --requeue
export CDFSL_WORKDIR=$SCRATCH/cdfsl-runs
file=$CDFSL_WORKDIR/head-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
cdfsl-bench node --address-file "$file" &
until [ -e "$file" ]; do kill -0 $! || exit 1; sleep 2; done
head=$(cat "$file")
# Some versions of SLURM do not pass --cpus-per-task on to srun.
srun --nodes=3 --ntasks=3 --cpus-per-task="$SLURM_CPUS_PER_TASK" --exclude="$SLURMD_NODENAME" \
  cdfsl-bench node --address "$head" &
sleep 60   # The sweep sizes itself by the nodes that have joined.
exec cdfsl-bench sweep my.yaml --address "$head"
