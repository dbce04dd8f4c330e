# A local job's supervisor sources this, in the job's folder, if the job has to wait for others.
# `waiting` lists their ids. A job that was killed outright leaves no status, so its pid counts too.
while
    ahead=0
    while read -r other; do
        [[ -d ../$other && ! -e ../$other/exit.0 ]] || continue
        if read -r pid 2> /dev/null < "../$other/pid"; then
            kill -0 "$pid" 2> /dev/null || continue
        elif ((SECONDS > 10)); then
            continue
        fi
        ahead=$((ahead + 1))
    done < waiting
    ((ahead)) && [[ ! -e stop ]]
do
    command -p sleep "$((ahead / 5)).$((ahead % 5 * 2))"  # the far end of a queue looks seldom
done
[[ ! -e stop ]] || { printf '%-3d' 143 1<> .exit && command -p mv .exit exit.0; exit; }
: > started.0
command -p rm waiting
