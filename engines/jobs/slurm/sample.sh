# Writes this node's memory and accelerator use into the job's folder, as its own tools print them.
cd "$(dirname "$0")" && mkdir -p nodes && cd nodes || exit
node=${SLURMD_NODENAME:-$HOSTNAME}
while
    {
        echo "host $HOSTNAME"
        grep -E '^Mem(Total|Available):' /proc/meminfo
        timeout 10 nvidia-smi --format=csv,noheader,nounits \
            --query-gpu=index,utilization.gpu,memory.used,memory.total | sed 's/^/nvidia /'
        for card in /sys/class/drm/card*/device; do
            [[ -e $card/gpu_busy_percent ]] &&
                echo amd $(cat "$card"/{gpu_busy_percent,mem_info_vram_used,mem_info_vram_total})
        done
        timeout 10 npu-smi info
    } > ".$node" 2> /dev/null
    mv ".$node" "$node"
    [[ -d ../nodes ]]
do
    sleep 10
done
