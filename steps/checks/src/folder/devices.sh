# shellcheck shell=sh
# Prints `gpu, INDEX, SERIAL, UUID` and `nic, NAME, GUID` for each device. $1 is where sysfs is.
if command -v nvidia-smi >/dev/null; then
  nvidia-smi --query-gpu=index,serial,uuid --format=csv,noheader | sed 's/^/gpu, /'
elif command -v amd-smi >/dev/null; then
  { amd-smi list; amd-smi static --board; } | awk '
    $1 == "GPU:" { gpu = $2; seen[gpu] = 1 }
    $1 == "UUID:" { uuid[gpu] = $2 }
    $1 == "PRODUCT_SERIAL:" { serial[gpu] = $2 }
    END { for (gpu in seen) print "gpu, " gpu ", " serial[gpu] ", " uuid[gpu] }'
fi
for device in "$1"/class/infiniband/*; do
  if [ -e "$device" ]; then echo "nic, ${device##*/}, $(tr -d : <"$device/node_guid")"; fi
done
exit 0
