# yaml-language-server: $schema=../../../schemas/check.json
check: 1
name: gpu.power_limit
description: >-
  Finds NVIDIA GPUs whose power limit is lower than it should be. Such a GPU looks healthy when idle,
  but slows down under load, and a job runs at the pace of its slowest GPU. It puts no load on the GPUs.
task: { host: true, limit: 2m }
read:
  csv: { device: index, power_limit: enforced.power.limit }
metrics:
  power_limit:
    description: The limit that the GPU enforces, which is the lowest of all that are set.
    per: gpu
    unit: W
    # Some B200 boards are built for 850 W, where most have 1000.
    at_least: { share: 0.8, of: power_limit }
    outlier: 0.02
    healthy: { of: power_limit }
    fix: >-
      compare the limits in `nvidia-smi -q -d POWER`, and restore the default with `nvidia-smi -i GPU -pl WATTS`;
      if it stays low, look for a power cap in the BMC or a failed power supply
