# shellcheck shell=sh
# Runs a load again and again for $1 seconds, or until it fails. Prints the last round and each
# that matches $2, then every state that the GPUs' clocks were seen in meanwhile.
end=$(($(date +%s) + $1))
keep=$2
program=$3
shift 3
command -v "$program" >/dev/null || program=${program}_mpi
command -v "$program" >/dev/null || { echo "${program%_mpi}: not found"; exit 127; }
work=$(mktemp -d) || exit
trap 'kill $sampler $engine 2>/dev/null; rm -rf "$work"' EXIT
trap 'exit 143' TERM INT HUP

engine=
if [ "$program" = dcgmi ] && ! dcgmi discovery -l >/dev/null 2>&1; then
    nv-hostengine -n --pid "$work/pid" >/dev/null 2>&1 &
    engine=$!
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        dcgmi discovery -l >/dev/null 2>&1 && break
        sleep 2
    done
fi
clocks() {
    if command -v amd-smi >/dev/null; then
        tool amd-smi metric --throttle --json | tr -d '\n' | tr -s ' ' | sed -E 's/"[a-z_]*(counter|accumulated|activity)": ([0-9]+|"[^"]*"|[{][^{}]*[}]),//g'
        echo
    else
        tool nvidia-smi --query-gpu=index,pci.bus_id,uuid,serial,clocks_throttle_reasons.active --format=csv
    fi
}
while :; do
    clocks
    sleep 5
done >"$work/clocks" 2>/dev/null &
sampler=$!

while :; do
    "$program" "$@" >"$work/round" 2>&1
    code=$?
    sleep 1
    # DCGM fails every round on a GPU that is wired with 8 lanes, which must not end the load.
    if [ $code != 0 ] && ! grep -q 'PCI link width' "$work/round"; then break; fi
    if [ "$(date +%s)" -ge $end ]; then break; fi
    grep -qiE "$keep" "$work/round" && cat "$work/round"
done
cat "$work/round"
printf '\n=== clocks under load\n'
awk '!seen[$0]++' "$work/clocks" | awk 'NR <= 200 || /: "ACTIVE"/ && ++more <= 20'
exit "$code"
