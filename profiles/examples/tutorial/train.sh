#!/bin/bash
# Trains a tiny mixture-of-experts GPT on two CPU ranks. It needs no GPU and no data.
set -e

PYTHON=python
export FAULT=${FAULT:-none}  # or crash, or hang: see pretrain_gpt.py
export CUDA_DEVICE_MAX_CONNECTIONS=1
export OMP_NUM_THREADS=1 PYTHONSAFEPATH=1
# These, and the rendezvous below, keep the job off the network.
export GLOO_SOCKET_IFNAME=lo NCCL_SOCKET_IFNAME=lo TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1

MODEL_ARGS=(
    --num-layers 4
    --hidden-size 64
    --num-attention-heads 4
    --seq-length 32
    --max-position-embeddings 32
    --position-embedding-type rope
    --normalization RMSNorm
    --swiglu
    --disable-bias-linear
    --transformer-impl local
    --no-persist-layer-norm
)
MOE_ARGS=(
    --num-experts 4
    --expert-model-parallel-size 2
    --moe-ffn-hidden-size 64
    --moe-router-topk 2
    --moe-aux-loss-coeff 0.1
    --moe-token-dispatcher-type alltoall
)
TRAINING_ARGS=(
    --micro-batch-size 4
    --global-batch-size 16
    --train-iters 40
    --lr 5e-3
    --mock-data
    --tokenizer-type NullTokenizer
    --vocab-size 128
    --log-interval 1
    --eval-interval 10
    --eval-iters 1
    --save "checkpoints/fault-$FAULT"
    --save-interval 10
)

"$PYTHON" -m torch.distributed.run --nproc-per-node 2 \
    --rdzv-backend c10d --rdzv-conf store_type=file --local-addr 127.0.0.1 \
    pretrain_gpt.py "${MODEL_ARGS[@]}" "${MOE_ARGS[@]}" "${TRAINING_ARGS[@]}"
