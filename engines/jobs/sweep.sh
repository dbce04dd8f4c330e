# sweep FOLDER RESUME IDENTITY COUNT REPEATED: runs `steps`, and fails at the end if any did.
sweep() {
    set +eu
    sweep_count=$4 sweep_repeated=$5 sweep_number=0 sweep_failures=0 sweep_stopped= sweep_last_log=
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
        sweep_may_resume && sweep_lock && { sweep_hide "$sweep_folder/.sweep"; return; }
    fi
    sweep_folder=$root
    while mkdir -p "$sweep_folder" || return; do
        [[ -z $(ls -A "$sweep_folder") ]] && mkdir -m 700 "$sweep_folder/.sweep" 2> /dev/null && break
        sweep_folder=$root/run-$((++number))
    done
    sweep_lock && echo "$identity" > "$sweep_folder/.sweep/identity"
}

sweep_may_resume() {
    local why
    declare -F may_resume > /dev/null || return 0
    why=$(may_resume) && return
    echo "[sweep] starts afresh, and leaves $sweep_folder as it is: $why"
    return 1
}

# A step may print a secret. Some file systems have no modes.
sweep_hide() {
    chmod go-rwx "$1" 2> /dev/null || true
}

# Results get copied and shared, so their logs lose the environment's secrets, and any known token.
# Fails if there was none.
sweep_mask() {
    LC_ALL=C awk '
        BEGIN {
            named = "(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|KEY|APIKEY|CREDENTIALS?|WEBHOOK)$"
            for (name in ENVIRON)
                if (toupper(name) ~ named && length(ENVIRON[name]) >= 6) secrets[ENVIRON[name]]
        }
        {
            line = $0
            for (secret in secrets) {
                for (done = ""; at = index($0, secret); $0 = substr($0, at + length(secret)))
                    done = done substr($0, 1, at - 1) "******"
                $0 = done $0
            }
            for (done = ""; match($0, /(hf_|sk-|gh[pousr]_|Bearer )[A-Za-z0-9_-]+/); $0 = rest) {
                word = RLENGTH < 23 ? substr($0, RSTART, RLENGTH) : "******"
                rest = substr($0, RSTART + RLENGTH)
                done = done substr($0, 1, RSTART - 1) word
            }
            print done $0
            if (done $0 != line) masked = 1
        }
        END { exit !masked }' 2> /dev/null
}

# Steps may share a log, so all of it is read only if this step has printed a secret.
sweep_mask_log() {
    sweep_mask < "$sweep_step.out" > /dev/null || return 0
    (umask 077; sweep_mask < "$sweep_log" > "$sweep_step.masked") && mv "$sweep_step.masked" "$sweep_log"
}

sweep_say() {
    echo "$1"
    echo "$1" >> "$sweep_log"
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
    [[ -s $sweep_step.out ]] && sweep_mask_log # left by a step that was killed
    : > "$sweep_step.out"
    if [[ $sweep_log != "$sweep_last_log" || ! -e $sweep_log ]]; then
        mkdir -p "${sweep_log%/*}" && (umask 077; : >> "$sweep_log") && sweep_hide "$sweep_log"
        sweep_last_log=$sweep_log
    fi
    sweep_say "$sweep_mark started: $sweep_label"
    sweep_contain "$@" 9>&- 2>&1 | (trap '' HUP INT TERM; exec tee -a "$sweep_log" "$sweep_step.out" 9>&-)
    local status=${PIPESTATUS[0]} took="after $((SECONDS - sweep_began)) s" cause=
    [[ -z $(tail -c 1 "$sweep_step.out") ]] || sweep_say ""
    if ((status)) && [[ $sweep_stopped ]]; then
        sweep_say "$sweep_mark stopped $took"
        sweep_mask_log
        exit 143
    fi
    ((status)) && cause=$(sweep_cause "$status")
    if declare -F step_ended > /dev/null && ! step_ended "$cause" "$@"; then
        cause=${cause:-OSError: cannot write its result}
    fi
    if [[ $cause ]]; then
        ((++sweep_failures))
        sweep_say "$sweep_mark failed $took: $cause"
    else
        {
            echo "$sweep_mark kept: $sweep_label"
            tr '\r' '\n' < "$sweep_step.out" | grep -aE -- "$sweep_repeated"
            echo "$sweep_mark succeeded $took"
        } > "$sweep_step.new" && mv "$sweep_step.new" "$sweep_step.done"
        sweep_say "$sweep_mark succeeded $took"
    fi
    sweep_mask_log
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
