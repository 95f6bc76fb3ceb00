#!/bin/sh
# With `renew`, starts the lease again, and prints `expired` if it had cancelled jobs.
# With `release`, ends it.
set -e
folder=${LEASE_FOLDER:-${XDG_STATE_HOME:-$HOME/.local/state}/flow/leases}
export LEASE_FILE="$folder/$LEASE_TOKEN"
if [ "$1" = release ]; then
    exec rm -f "$LEASE_FILE"
fi
mkdir -p "$folder"
before=$(cat "$LEASE_FILE" 2>/dev/null) || true
# On a full disk this empties the file, which ends the old watchdog: a live run keeps its jobs.
echo "$LEASE_HOLDER" >"$LEASE_FILE"
cd /
# Its command line does not name `flow`, so that killing `flow` by name spares it.
# shellcheck disable=SC2016 # the new shell expands it
setsid sh -c 'eval "$LEASE_WATCHDOG"' slurm-lease </dev/null >/dev/null 2>&1 &
case $before in *expired) echo expired ;; esac
