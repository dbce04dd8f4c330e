#!/usr/bin/env bash
cd /data/bench || exit
trap exit TERM  # only once the command has ended, and with its status

model_1() {
  /opt/vllm/bin/python -m vllm.entrypoints.cli.main bench throughput \
    --model /models/small \
    --tensor-parallel-size 1 \
    --dataset-name random "$@"
}

steps() {
  step 'small tp=1 batch=1 prompt=128 completion=32' small/small_tp1.log point model_1 small 1 1 128 32
  step 'small tp=1 batch=8 prompt=128 completion=32' small/small_tp1.log point model_1 small 1 8 128 32
}

# probe_vllm COMMAND...: from 0.14 to 0.32, --input-len alone is silently ignored.
probe_vllm() {
    local said status version
    echo "Asking vLLM for its version"
    said=$("$@" --version < /dev/null) && status=0 || status=$?
    ((status == 126 || status == 127)) && return "$status"
    said=$(grep -ioE '^(vllm[^0-9]*|v)?[0-9]+\.[0-9]+[^ ]*' <<< "$said" | tail -n 1) || true
    echo "vLLM version: ${said:-unknown}"
    vllm_random_lengths=1
    # A build without git tags calls itself 0.1.dev, and may be of any age.
    [[ $said =~ ([0-9]{1,3})\.([0-9]{1,3})\.([0-9]{1,3}) ]] || return 0
    version=$(((10#${BASH_REMATCH[1]} * 1000 + 10#${BASH_REMATCH[2]}) * 1000 + 10#${BASH_REMATCH[3]}))
    ((version >= 14000)) || vllm_random_lengths=
    ((version >= 8004)) && return
    echo "ValueError: vLLM $said has no 'vllm bench throughput':" \
        "set sweep.script to its benchmark_throughput.py" >&2
    return 1
}

# point MODEL NAME TP BATCH PROMPT COMPLETION [unconfirmed]
point() {
    local vllm_lengths=(--input-len "$5" --output-len "$6")
    [[ $vllm_random_lengths ]] && vllm_lengths+=(--random-input-len "$5" --random-output-len "$6")
    rm -f "$sweep_step.json"
    "$1" --num-prompts "$4" "${vllm_lengths[@]}" --output-json "$sweep_step.json" || return
    local requests=$(point_value num_requests) tokens=$(point_value total_num_tokens)
    local asked=$(($4 * ($5 + $6)))
    # A tokenizer may add a token to each prompt, or merge a few.
    local slack=$(($4 + $4 * $5 / 100))
    if [[ ! $requests || ! $tokens ]]; then
        echo "ValueError: the benchmark wrote no result to --output-json"
    elif [[ $7 ]] || ((${requests%.*} == $4 && (${tokens%.*} - asked) ** 2 <= slack ** 2)); then
        return 0
    else
        echo "ValueError: wrong lengths: it ran $requests requests and $tokens tokens," \
            "but $4 x ($5 + $6) is $asked"
    fi
    return 1
}

# lists MODEL NAME TP FLAGS...: the script runs all the points, and writes its own result file.
lists() {
    "$1" "${@:4}" --output-json "$sweep_folder/$2/$2_tp$3.txt"
}

point_value() {
    [[ -r $sweep_step.json && $(< "$sweep_step.json") =~ \"$1\":\ *([0-9][0-9.eE+-]*) ]] &&
        echo "${BASH_REMATCH[1]}"
}

# Writes the model's result file again, as a JSON list with every point so far.
step_ended() {
    [[ $2 == point ]] || return 0
    local cause=${1//\\/\\\\} stem=$4_tp$5 key value entry
    entry="\"format\": 1, \"model\": \"${4//\"/\\\"}\","
    entry+=" \"tp\": $5, \"batch\": $6, \"prompt\": $7, \"completion\": $8"
    if [[ $cause ]]; then
        entry+=", \"status\": \"failed\", \"cause\": \"${cause//\"/\\\"}\""
    else
        entry+=', "status": "succeeded"'
        for key in elapsed_time num_requests total_num_tokens {requests,tokens}_per_second; do
            value=$(point_value "$key") && entry+=", \"$key\": $value"
        done
        value=$(grep -aoE '[0-9.]+ output tokens/s' "$sweep_step.out" | tail -n 1)
        [[ $value ]] && entry+=", \"output_tokens_per_second\": ${value%% *}"
    fi
    printf -v key %04d "$sweep_number"
    echo "  {$entry}" > "$sweep_folder/.sweep/$stem.$key" &&
        { echo '[' && sed '$!s/$/,/' "$sweep_folder/.sweep/$stem".[0-9][0-9][0-9][0-9] && echo ']'; } \
            > "$sweep_step.new" && mv "$sweep_step.new" "$sweep_folder/$4/$stem.txt"
}

# sweep FOLDER RESUME IDENTITY COUNT REPEATED: runs `steps`, and fails at the end if any did.
sweep() {
    set +eu
    sweep_count=$4 sweep_repeated=$5 sweep_number=0 sweep_failures=0 sweep_stopped=
    sweep_claim "$@" || { echo "OSError: cannot write results in $1" >&2; return 1; }
    rm -f "$sweep_folder/.sweep/ended"
    echo "[sweep] $sweep_count steps, with results in $sweep_folder"
    trap sweep_stopped=1 HUP INT TERM
    steps
    : > "$sweep_folder/.sweep/ended"
    echo "[sweep] ended, and $sweep_failures of $sweep_count steps failed"
    ((sweep_failures == 0))
}

# Takes the folder of the latest identical sweep if that can be resumed, and else an empty one.
sweep_claim() {
    local root=$1 identity found latest= number=1
    [[ $root == /* ]] || root=$PWD/$root
    identity=$(cksum <<< "$3")
    for found in "$root"/.sweep/identity "$root"/run-*/.sweep/identity; do
        [[ -r $found && $found -nt $latest && $(< "$found") == "$identity" ]] && latest=$found
    done
    sweep_folder=${latest%/.sweep/identity}
    if [[ $latest && ($2 == always || $2 == stopped && ! -e $sweep_folder/.sweep/ended) ]]; then
        sweep_lock && return
    fi
    sweep_folder=$root
    while mkdir -p "$sweep_folder" || return; do
        [[ -z $(ls -A "$sweep_folder") ]] && mkdir "$sweep_folder/.sweep" 2> /dev/null && break
        sweep_folder=$root/run-$((++number))
    done
    sweep_lock && echo "$identity" > "$sweep_folder/.sweep/identity"
}

# Fails only if a running sweep holds the folder: some file systems have no locks.
sweep_lock() {
    exec 9>> "$sweep_folder/.sweep/lock" || return
    [[ $(flock -n 9 2>&1 || echo held) != held ]]
}

# step LABEL LOG COMMAND...
step() {
    local sweep_mark="[step $((++sweep_number))/$sweep_count]" sweep_log=$sweep_folder/$2
    local sweep_step=$sweep_folder/.sweep/$sweep_number sweep_began=$SECONDS sweep_label=$1
    shift 2
    [[ $sweep_stopped ]] && exit 143
    [[ -e $sweep_step.done ]] && { cat "$sweep_step.done"; return; }
    mkdir -p "${sweep_log%/*}" && : > "$sweep_step.out"
    echo "$sweep_mark started: $sweep_label" | tee -a "$sweep_log"
    sweep_contain "$@" 9>&- 2>&1 | (trap '' HUP INT TERM; exec tee -a "$sweep_log" "$sweep_step.out" 9>&-)
    local status=${PIPESTATUS[0]} took="after $((SECONDS - sweep_began)) s" cause=
    [[ -z $(tail -c 1 "$sweep_step.out") ]] || echo | tee -a "$sweep_log"
    if ((status)) && [[ $sweep_stopped ]]; then
        echo "$sweep_mark stopped $took" | tee -a "$sweep_log"
        exit 143
    fi
    ((status)) && cause=$(sweep_cause "$status")
    if declare -F step_ended > /dev/null && ! step_ended "$cause" "$@"; then
        cause=${cause:-OSError: cannot write its result}
    fi
    if [[ $cause ]]; then
        ((++sweep_failures))
        echo "$sweep_mark failed $took: $cause" | tee -a "$sweep_log"
    else
        {
            echo "$sweep_mark kept: $sweep_label"
            tr '\r' '\n' < "$sweep_step.out" | grep -aE -- "$sweep_repeated"
            echo "$sweep_mark succeeded $took"
        } > "$sweep_step.new" && mv "$sweep_step.new" "$sweep_step.done"
        echo "$sweep_mark succeeded $took" | tee -a "$sweep_log"
    fi
    rm -f "$sweep_step.out"
}

# Whatever the command leaves running is ended, or it would hold the next step's devices.
sweep_contain() {
    set -m
    "$@" < /dev/null &
    set +m
    local group=$! status patience=200
    trap : HUP INT TERM
    wait "$group"
    status=$?
    kill -TERM -- "-$group" 2> /dev/null
    while kill -0 -- "-$group" 2> /dev/null && ((patience--)); do sleep 0.05; done
    kill -KILL -- "-$group" 2> /dev/null
    return "$status"
}

# The last error in the step's output that does not merely point to another.
sweep_cause() {
    local said
    if (($1 > 128)) && said=$(kill -l "$1" 2> /dev/null); then
        echo "ended by SIG$said"
        return
    fi
    said=$(
        export LC_ALL=C
        tail -c 1000000 "$sweep_step.out" | tr '\r' '\n' | sed $'s/\e\\[[0-9;]*m//g' |
            grep -aviE 'root cause|failed to import|exception ignored|ChildFailedError' |
            grep -aoE '([A-Za-z_.]*(Error|Exception|error): |Value error, ).*|[^ ]*: command not found' |
            tail -n 1 | sed 's/ \[type=.*//' | cut -c 1-400 | tr -c ' -~\n' '?'
    )
    echo "${said:-exit status $1}"
}

probe_vllm /opt/vllm/bin/python -m vllm.entrypoints.cli.main &&
sweep results stopped 9e28b2d646e20ac9 2 'Throughput: |^Total num '
