# shellcheck shell=bash disable=SC2154
# In a plain Job, pod 0 is also the launcher. The others serve until it says that it is done.
"${sshd[@]}"
if [[ $JOB_COMPLETION_INDEX != 0 ]]; then
  until [[ -e /tmp/flow-done ]]; do sleep 1; done
  exit 0
fi
for ((index = 0; index < FLOW_HOSTS; index++)); do
  host=$FLOW_JOB-$index.$FLOW_JOB
  until ssh -n -o ConnectTimeout=5 "$host" true 2>/dev/null; do sleep 2; done
  echo "$host slots=$FLOW_SLOTS"
done >/tmp/flow-hostfile
"$@"
while read -r host _; do
  ssh -n -o ConnectTimeout=5 "$host" touch /tmp/flow-done 2>/dev/null || true
done </tmp/flow-hostfile
