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
