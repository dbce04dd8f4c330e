# probe_vllm COMMAND...: from 0.14 to 0.32, --input-len alone is silently ignored.
probe_vllm() {
    # Bash 3.2.0 cannot parse an expression with parentheses unless it is in a variable.
    local said status version numbers='([0-9]{1,3})\.([0-9]{1,3})\.([0-9]{1,3})'
    echo "Asking vLLM for its version"
    said=$("$@" --version < /dev/null) && status=0 || status=$?
    ((status == 126 || status == 127)) && return "$status"
    note_version "$said"
    vllm_random_lengths=1
    # A build without git tags calls itself 0.1.dev, and may be of any age.
    [[ $vllm_version =~ $numbers ]] || return 0
    version=$(((10#${BASH_REMATCH[1]} * 1000 + 10#${BASH_REMATCH[2]}) * 1000 + 10#${BASH_REMATCH[3]}))
    ((version >= 14000)) || vllm_random_lengths=
    ((version >= 8004)) && return
    echo "ValueError: vLLM $vllm_version has no 'vllm bench throughput':" \
        "set sweep.script to its benchmark_throughput.py" >&2
    return 1
}

# probe_script PYTHON... SCRIPT
probe_script() {
    local asks='from importlib.metadata import version; print(version("vllm"))' words=("$@")
    local last=$(($# - 1))
    vllm_script=$(cksum 2> /dev/null < "${words[last]}") || true
    note_version "$("${words[@]:0:last}" -c "$asks" < /dev/null 2> /dev/null)"
}

note_version() {
    vllm_version=$(
        grep -ioE '^(vllm[^0-9]*|v)?[0-9]+\.[0-9]+[0-9a-z.+_-]*' <<< "$1" |
            tail -n 1 | sed 's/^[^0-9]*//'
    ) || true
    echo "vLLM version: ${vllm_version:=unknown}"
}

# note_models PATH...: of model_1, model_2 and so on.
note_models() {
    vllm_paths=('' "$@")
}

# measured_with NUMBER: changes with vLLM, the script, or that model's files.
measured_with() {
    local path=${vllm_paths[$1]} file
    local hub=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub
    hub=${HF_HUB_CACHE:-${HUGGINGFACE_HUB_CACHE:-$hub}}
    echo "$vllm_version"
    (
        export LC_ALL=C
        echo "$vllm_script"
        [[ -e $path ]] || cat "$hub/models--${path//\//--}/refs/main"
        set +f
        for file in "$path" "$path"/*.{json,safetensors,bin,pt,pth,gguf,model,py}; do
            [[ -f $file ]] && { stat -Lc '%n %s %Y' "$file" || stat -Lf '%N %z %m' "$file"; }
        done
    ) 2> /dev/null | cksum
}

# A model with no result yet may have been mended or downloaded, which spoils nothing.
may_resume() {
    local file before now is_noted=
    for file in "$sweep_folder"/.sweep/model_*.with; do
        [[ -e $file ]] || continue
        is_noted=1 before=$(< "$file") file=${file##*_}
        now=$(measured_with "${file%.with}")
        [[ $now == "$before" ]] && continue
        read -r before <<< "$before"
        if [[ $before == "$vllm_version" ]]; then
            echo "${vllm_paths[${file%.with}]}${vllm_script:+ or the script} has changed"
        else
            echo "it ran on vLLM $before"
        fi
        return 1
    done
    [[ $is_noted ]] || ! ls "$sweep_folder"/.sweep/*.done > /dev/null 2>&1 && return
    echo "it does not say which vLLM it ran on"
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
    echo "vLLM version: $vllm_version"
    "$1" "${@:4}" --output-json "$sweep_folder/$2/$2_tp$3.txt"
}

point_value() {
    local field="\"$1\": *([0-9][0-9.eE+-]*)"
    [[ -r $sweep_step.json && $(< "$sweep_step.json") =~ $field ]] && echo "${BASH_REMATCH[1]}"
}

# Others may read the result files, unlike the logs.
without_secrets() {
    local text=$1 name secret='TOKEN|SECRETS?|PASS(WORD|WD)?|KEYS?'
    for name in $(compgen -v | grep -iE "($secret)(_|\$)|_(PWD|PAT|AUTH)\$"); do
        name=${!name}
        ((${#name} < 6)) || text=${text//"$name"/******}
    done
    sed -E -e 's,://[^ /]*@,://******@,g' -e "s/(($secret|token|key)=|Bearer )[^ ]+/\\1******/g" \
        -e 's/(hf_|sk-|gh[pousr]_|github_pat_|glpat-)[A-Za-z0-9_-]{20,}/******/g' <<< "$text"
}

# Writes the model's result file again, as a JSON list with every point so far.
step_ended() {
    local noted=$sweep_folder/.sweep/$3.with
    [[ $1 || -s $noted ]] || measured_with "${3#model_}" > "$noted" || return
    [[ $2 == point ]] || return 0
    local cause= stem=$4_tp$5 key value entry
    [[ $1 ]] && cause=$(without_secrets "$1") && cause=${cause//\\/\\\\}
    entry="\"format\": 1, \"model\": \"${4//\"/\\\"}\","
    entry+=" \"tp\": $5, \"batch\": $6, \"prompt\": $7, \"completion\": $8"
    entry+=", \"vllm_version\": \"$vllm_version\""
    if [[ $1 ]]; then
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
