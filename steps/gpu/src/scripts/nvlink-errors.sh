# shellcheck shell=sh
# Prints each GPU's heading, and those of its counters that are not zero and count no traffic.
errors=$(tool nvidia-smi nvlink -e) || exit
echo "$errors" | grep -E '^GPU|([Ee]rrors|events|discards): *[1-9]'
exit 0
