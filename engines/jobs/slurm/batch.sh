# Runs run.sh, and leaves in the job's folder what outlasts Slurm's memory of the job.
folder=$1 attempt=${SLURM_RESTART_COUNT:-0} start=$PWD
export MOETUI_JOB_FOLDER=$folder
# Of an array, the record is that of the task which has the job's own id.
[[ ${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID} == "$SLURM_JOB_ID" ]] || exec bash "$folder/run.sh"
cd "$folder" || exit
[[ ! -e stop ]] || exit  # it was stopped before its id was known
mask=$(umask)
umask 077
printf '   \n' > .exit  # space for the status, in case the job fills the disk
# moetui may have been killed before sbatch answered.
[[ -e slurm_id ]] || { printf '%s' "$SLURM_JOB_ID" > .id && mv -n .id slurm_id; }
printf '%s\n' "$SLURM_JOB_NODELIST" > .started && mv .started "started.$attempt"

# Before 22.05, a second step could keep the job's own step waiting for memory or GPUs.
read -r _ version < <(srun --version 2> /dev/null)
if ((${SLURM_JOB_NUM_NODES:-1} > 1)) && [[ ${version%%.*} -ge 22 ]]; then
    export MOETUI_GUARD=1
    sleep "${sampler_delay:-0}" && exec srun --overlap --job-name=moetui-usage --mpi=none --kill-on-bad-exit=0 --ntasks-per-node=1 \
        --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" bash "$folder/sample.sh"
else
    MOETUI_GUARD=1 exec bash "$folder/sample.sh"
fi < /dev/null > /dev/null 2>&1 &
sampler=$!

attempt() {
    local script signal code
    (umask "$mask"; trap - INT QUIT; cd "$start"; exec bash "$1") <&0 &
    script=$!
    # `--signal=B:...` reaches only this shell. A cancel or time limit reaches the script by itself.
    for signal in HUP INT QUIT USR1 USR2 TERM; do
        trap "kill -$signal $script 2> /dev/null; interrupted=1" "$signal"
    done
    while interrupted=; wait "$script"; code=$?; [[ $interrupted ]] && ((code > 128)); do :; done
    trap : HUP INT QUIT USR1 USR2 TERM
    return "$code"
}
guarded() { attempt "$1"; }
[[ ! -r guard/guard.sh ]] || . guard/guard.sh
guarded "$folder/run.sh"
code=$?

printf '%-3d' "$code" 1<> .exit && mv .exit "exit.$attempt"
kill "$sampler" 2> /dev/null
exit "$code"
