# with_server HOST PORT SECONDS COMMAND...: however the command ends, the server is stopped.
with_server() (
    set +eu
    load_host=$1 load_port=$2 load_server=
    local patience=$((SECONDS + $3)) last=$(($2 + 20))
    shift 3
    # vLLM would share a port with another vLLM, which would then get some of the requests.
    while (exec 8<> "/dev/tcp/$load_host/$load_port") 2> /dev/null; do
        ((++load_port <= last)) || { echo "OSError: no port is free up to $last" >&2; exit 1; }
    done
    trap stop_server EXIT
    trap 'exit 143' HUP INT TERM
    set -m
    server --port "$load_port" < /dev/null &
    load_server=$!
    set +m
    until is_healthy; do
        kill -0 "$load_server" 2> /dev/null ||
            { echo "[load] the server ended before it was ready" >&2; exit 1; }
        ((SECONDS < patience)) ||
            { echo "TimeoutError: the server was not ready within load.startup_s" >&2; exit 1; }
        sleep 0.5
    done
    echo "[load] the server is ready on port $load_port"
    "$@"
)

is_healthy() (
    exec 8<> "/dev/tcp/$load_host/$load_port" || exit
    printf 'GET /health HTTP/1.0\r\nHost: localhost\r\n\r\n' >&8
    read -r -t 10 _ status _ <&8 && [[ $status == 200* ]]
) 2> /dev/null

stop_server() {
    trap '' HUP INT TERM
    [[ $load_server ]] || return
    echo "[load] stopping the server"
    local patience=600
    kill -TERM -- "-$load_server" 2> /dev/null
    while kill -0 -- "-$load_server" 2> /dev/null && ((patience--)); do sleep 0.05; done
    kill -KILL -- "-$load_server" 2> /dev/null
}

# load_point CLIENT USERS REQUESTS PROMPT COMPLETION
load_point() {
    kill -0 "$load_server" 2> /dev/null || { echo "RuntimeError: the server has ended"; return 1; }
    rm -f "$sweep_step.json"
    # The client would go through a cluster's proxy.
    local -x no_proxy=$load_host,$no_proxy NO_PROXY=$load_host,$NO_PROXY
    # With one seed, later points would find their prompts in the prefix cache.
    OPENAI_API_KEY=${SERVER_API_KEY:-$VLLM_API_KEY} "$1" --port "$load_port" \
        --seed "$sweep_number" --max-concurrency "$2" --num-prompts "$3" \
        --random-input-len "$4" --random-output-len "$5" \
        --save-result --result-filename "$sweep_step.json" || return
    # The client succeeds even if every request fails.
    local completed=$(point_value completed)
    [[ $completed == "$3" ]] && return
    echo "RuntimeError: only ${completed:-0} of $3 requests succeeded"
    return 1
}
