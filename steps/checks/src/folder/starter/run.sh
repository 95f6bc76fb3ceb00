#!/bin/sh
# Runs on every node, and prints one line of JSON for each value. A command that fails ends it.
nvidia-smi --query-gpu="index,$PARAM_FIELD" --format=csv,noheader,nounits |
  while IFS=', ' read -r gpu value; do
    printf '{"metric": "METRIC_NAME", "device": "gpu%s", "value": "%s"}\n' "$gpu" "$value"
  done
