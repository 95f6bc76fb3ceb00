# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: h100-eks
description: Prove that H100 nodes on EKS all-reduce and all-gather over EFA.

inputs:
  net_min: { type: number, default: 40 }

include:
  - steps:
      nodes:
        uses: cluster.nodes
        with: { accelerator: h100, service: eks, min: 2 }
  - { file: parts/nccl-all-gather.yaml, with: { workload: trainjob } } # net, all-gather
  - { file: parts/nccl-split.yaml, with: { workload: trainjob } }
