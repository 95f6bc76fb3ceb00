# shellcheck shell=sh
# Prints the PCI facts of each GPU and RDMA NIC, and the links of the bridges above them.
cd "$1/bus/pci/devices" 2>/dev/null || exit 0
for device in *; do
    read -r vendor <"$device/vendor" || continue
    read -r class <"$device/class" || continue
    case $vendor/$class in
    0x10de/0x03* | 0x1002/0x03* | 0x1002/0x12*) ;;
    *) [ -d "$device/infiniband" ] || continue ;;
    esac
    path=$(readlink -f "$device")
    echo "$device/path:$path"
    for file in vendor device class numa_node max_link_speed max_link_width unique_id serial_number product_name vbios_version; do
        grep -sH . "$device/$file"
    done
    grep -sH . "$device"/ras/*_err_count
    for hop in $(echo "$path" | tr / ' '); do
        grep -sH . "$hop/current_link_speed" "$hop/current_link_width"
    done
done
exit 0
