#!/usr/bin/env bash
# The workload needs moetui's files at /opt/moetui.
cd /home/me/.moetui/work || exit
trap exit TERM  # only once the command has ended, and with its status
/opt/moetui/.venv/bin/python -P \
  /opt/moetui/engines/worker.py engines.prefetch.workload.main \
  --layers 3 \
  --experts 8 \
  --top-k 2 \
  --hidden 256 \
  --ffn 1024 \
  --blobs /home/me/.moetui/blobs \
  --width 4 \
  --cap 3 \
  --cache 4 \
  --readers 4 \
  --ahead 1 \
  --steps 4 \
  --batch 1 \
  --seed 0 \
  --page-cache bypass \
  --predictor gate
