#!/bin/sh
if ! command -v nvidia-smi >/dev/null; then
  echo '{"unsupported": "nvidia-smi is not installed", "fix": "install the NVIDIA driver; this check does not read AMD GPUs"}'
  exit 0
fi
nvidia-smi --query-gpu=index,name,enforced.power.limit,power.default_limit --format=csv
