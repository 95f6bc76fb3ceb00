# shellcheck shell=sh
# In the guest of a vGPU, prints what only `nvidia-smi -q` tells. A vGPU's name ends as in A100D-40C.
tool nvidia-smi -L | grep -qE 'GRID|-[0-9]+[ABCQ] ' || exit 0
tool nvidia-smi -q | grep -E '^GPU |Virtualization Mode +:|License Status'
