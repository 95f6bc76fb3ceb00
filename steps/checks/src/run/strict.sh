# shellcheck shell=sh
# Runs the script $1 so that any command that fails ends it, within a pipeline too. Dash has no pipefail.
for flow_shell in sh 'bash --posix' 'busybox sh'; do
  if $flow_shell -o pipefail -c : 2>/dev/null; then exec $flow_shell -e -o pipefail -c "$1"; fi
done
case $1 in *[!\|]\|[!\|]*)
  echo 'the script has a pipeline, and no shell here has pipefail to notice its failure; install bash or busybox, or write the script without |' >&2
  exit 126
esac
exec sh -e -c "$1"
