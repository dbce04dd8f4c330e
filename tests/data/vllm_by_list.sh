export HIP_VISIBLE_DEVICES=0,1,2,3
export NCCL_ALGO=Ring
export LD_LIBRARY_PATH=/opt/vendor/lib:$LD_LIBRARY_PATH
export VLLM_RANK0_NUMA=3

#!/bin/bash
LIST=/cluster/bench/models.cfg
OUT=/cluster/bench/out

while IFS= read -r row || [ -n "$row" ]; do
    case $row in "" | "#"*) continue ;; esac
    IFS=';' read -ra cell <<< "$row"
    label=${cell[0]} shards=${cell[2]} sizes=${cell[3]//,/ }
    mkdir -p "$OUT/$label"
    python /cluster/bench/benchmark_throughput_vendor.py --model "${cell[1]}" \
        --tensor-parallel-size "$shards" --num-prompts $sizes \
        --input-len ${cell[4]//,/ } --output-len ${cell[5]//,/ } \
        --dtype "${cell[6]}" --max-model-len "${cell[7]}" --gpu-memory-utilization "${cell[8]}" \
        --trust-remote-code --output-json "$OUT/$label/${label}_tp$shards.txt" |&
        tee "$OUT/$label/${label}_tp$shards.log"
done < "$LIST"
