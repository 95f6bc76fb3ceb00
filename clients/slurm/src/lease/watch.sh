#!/bin/sh
# Cancels the jobs that carry LEASE_TOKEN, unless LEASE_FILE changes within LEASE_SECONDS.
# It runs on the login node, apart from `flow`. Each renewal starts another one, and ends this one.

# A state folder that was deleted whole renews nothing and releases nothing.
still_ours() {
    [ -d "${LEASE_FILE%/*}" ] || return 0
    read -r holder _ <"$LEASE_FILE" && [ "$holder" = "$LEASE_HOLDER" ]
}

# Seconds are counted and no clock is read, so a clock that is set forward ends no job.
pause() {
    left=$1
    while [ "$left" -gt 0 ]; do
        sleep 1
        still_ours || exit 0
        left=$((left - 1))
    done
}

pause "$LEASE_SECONDS"
# An sbatch may reach the controller late, so the queue must be empty at two looks in a row.
# A controller that does not answer is asked for about a day.
empty=0 looks=0 found=
while [ "$empty" -lt 2 ] && [ "$looks" -lt 3000 ]; do
    looks=$((looks + 1))
    if queue=$(squeue --me --all -h -o "$(printf '%%F\037%%T\037%%k')"); then
        # A comment may go on over several lines.
        jobs=$(printf '%s\n' "$queue" | awk -F '\037' '
            NF > 2 { job = $1; over = $2 == "COMPLETING" }
            !over && $0 ~ ENVIRON["LEASE_TOKEN"] "([^0-9A-Za-z]|$)" && !seen[job]++ { print job }')
        still_ours || exit 0
        if [ -n "$jobs" ]; then
            empty=0 found=1
            echo "$LEASE_HOLDER expired" >"$LEASE_FILE"
            # shellcheck disable=SC2086 # one word for each job
            scancel $jobs
        else
            empty=$((empty + 1))
        fi
    fi
    pause $((looks < 10 ? 3 : 30))
done
[ -n "$found" ] || rm -f "$LEASE_FILE"
