#!/bin/bash
#SBATCH --job-name=moe
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
set -eo pipefail
source model.conf
export CUDA_DEVICE_MAX_CONNECTIONS=1 OMP_NUM_THREADS=1
trap 'echo "left with $?" >> traps.txt' EXIT

srun "$PYTHON" -m torch.distributed.run --nnodes "$SLURM_NNODES" --nproc-per-node 1 \
    --rdzv-backend c10d --rdzv-endpoint "127.0.0.1:$((20000 + SLURM_JOB_ID))" \
    pretrain_gpt.py "${MODEL[@]}" \
    --expert-model-parallel-size $EP \
    --train-iters 100000 \
    --save checkpoints --save-interval 5 | tee -a train.log
