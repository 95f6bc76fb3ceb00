# `flow schema check` describes every key. `flow test` tries this check without a cluster.
check: 1
name: CHECK_NAME
description: The highest clock that each GPU can reach.
task: { host: true, limit: 2m }   # also: image, gpus, rdma
params:
  field: { type: string, default: clocks.max.sm, description: "The field of nvidia-smi to read" }
metrics:
  METRIC_NAME:
    per: gpu         # or node, nic; each one must have a value
    unit: MHz
    at_least: 1400   # or at_most; or { share: 0.9, of: FIGURE } from the hardware file
    outlier: 0.1     # 10% below the median of like nodes fails
    healthy: 1980    # what a rehearsal measures
    fix: compare this GPU's firmware and clock settings with those of its peers
