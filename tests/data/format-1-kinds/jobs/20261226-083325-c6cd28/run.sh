#!/usr/bin/env bash
#SBATCH --time=00:10:00
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
# The built-in trainer needs moetui's files at /opt/moetui.
cd /home/me/.moetui/work || exit
export MASTER_ADDR=$(hostname)
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export CUDA_DEVICE_MAX_CONNECTIONS=1
export OMP_NUM_THREADS=1
trap exit TERM  # only once the command has ended, and with its status
srun /opt/moetui/.venv/bin/python -P -m torch.distributed.run \
  --nnodes 2 \
  --nproc-per-node 1 \
  --rdzv-backend c10d \
  --rdzv-endpoint "${MASTER_ADDR}:${MASTER_PORT}" \
  --rdzv-id "${SLURM_JOB_ID}" \
  /opt/moetui/engines/worker.py engines.megatron.trainer.main \
  --expert-model-parallel-size 2 \
  --num-layers 4 \
  --hidden-size 64 \
  --num-attention-heads 4 \
  --seq-length 32 \
  --max-position-embeddings 32 \
  --position-embedding-type rope \
  --normalization RMSNorm \
  --swiglu \
  --disable-bias-linear \
  --untie-embeddings-and-output-weights \
  --hidden-dropout 0.0 \
  --attention-dropout 0.0 \
  --num-experts 4 \
  --moe-ffn-hidden-size 64 \
  --moe-router-topk 2 \
  --moe-aux-loss-coeff 0.01 \
  --moe-token-dispatcher-type alltoall \
  --micro-batch-size 4 \
  --global-batch-size 16 \
  --train-iters 12 \
  --lr 5e-3 \
  --min-lr 5e-4 \
  --lr-decay-style cosine \
  --lr-warmup-fraction 0.05 \
  --eval-interval 10 \
  --eval-iters 1 \
  --log-interval 1 \
  --log-memory-interval 10 \
  --transformer-impl local \
  --no-persist-layer-norm \
  --mock-data \
  --tokenizer-type NullTokenizer \
  --vocab-size 128
