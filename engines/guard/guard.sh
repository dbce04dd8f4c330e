# The job's supervisor sources this, in the job's folder. It has defined `attempt SCRIPT`.
# Nothing here may fail the job: without its guard, the script is run once.
set +o posix

# guard_run ACTION [WORD]
guard_run() (
    umask "$mask"
    export MOETUI_GUARD=1 "$guard_home"
    exec "$guard_python" -P -c "$guard_code" "$guard_root" "$PWD" $$ "$guard_forced" "$@"
)

# Its input ends with the attempt, so a short job never starts Python.
guard_watch() {
    SECONDS=0
    ((guard_delay == 0)) || { read -rt "$guard_delay"; ((SECONDS >= guard_delay - 1)); } || return
    guard_run watch >> guard/guard.log 2>&1 || : > guard/down
}

guard_attempt() {
    [[ ! -d guard/probe ]] || local -x PYTHONPATH=$PWD/guard/probe${PYTHONPATH:+:$PYTHONPATH}
    attempt "$1" 8>&-
}

guarded() {
    local script=$1 code
    if [[ $guard_waited ]] || ((${SLURM_RESTART_COUNT:-0})); then
        guard_run begin < /dev/null 2>> guard/guard.log
    fi
    while
        exec 8> >(guard_watch > /dev/null 2>&1)
        guard_attempt "$script"
        code=$?
        exec 8>&-
        [[ $guard_acts && ! -e stop ]]
    do
        guard_run end "$code" < /dev/null 2>> guard/guard.log
        case $? in
            75) [[ ! -e stop ]] || break ;;
            76) return $((code ? code : 1)) ;;
            *) break ;;
        esac
        script=$PWD/guard/restart.sh
    done
    return "$code"
}
