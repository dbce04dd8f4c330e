#!/usr/bin/env bash
# This needs moetui's files at /opt/moetui.
cd /home/me/.moetui/work || exit
export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1
export GLOO_SOCKET_IFNAME=lo
trap exit TERM  # only once the command has ended, and with its status
/opt/moetui/.venv/bin/python -P -m torch.distributed.run \
  --nnodes 1 \
  --nproc-per-node 2 \
  --rdzv-backend c10d \
  --rdzv-conf store_type=file \
  --local-addr 127.0.0.1 \
  /opt/moetui/engines/worker.py engines.dts.workloads.main \
  --policy queue \
  --task '{"exec_s":0.2,"sync_s":0.05,"repeat":6}' \
  --task '{"exec_s":0.4,"dependencies":["layers.0.mlp"]}'
