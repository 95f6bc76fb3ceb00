# shellcheck shell=sh
# Prints the uptime, the log's oldest line, and the lines that match any of the patterns in "$@".
# Fails if the log is closed to us.
cat /proc/uptime
journal() { timeout 30 journalctl -k -q -o short-monotonic 2>/dev/null; }
if ! log=$(dmesg); then
    log=$(journal)
    [ -n "$log" ] || exit 1
elif ! printf '%s\n' "$log" | head -n 1 | grep -q '^\[ *0\.' && older=$(journal) && [ -n "$older" ]; then
    # The kernel's buffer has wrapped or was cleared, and the journal may hold what it has lost.
    log=$(printf '%s\n%s\n' "$older" "$log")
fi
printf '%s\n' "$log" | awk -F '[][]' '/^\[ *[0-9]+\./ && (oldest == "" || $2 + 0 < least) { least = $2 + 0; oldest = $0 }
    NR == 1 { first = $0 }
    END { print "oldest line:", (oldest == "" ? first : oldest) }'
# Applications can flood the log with their own faults, which say nothing of the GPU.
printf '%s\n' "$log" | grep -E "$(printf '%s\n' "$@")" |
    awk '!/Xid.*\): (13|31|43|45),/ || /caused by previous/'
