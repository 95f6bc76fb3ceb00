# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: b200
description: Prove that B200 nodes on any service all-reduce and all-gather over their fast network.

inputs:
  net_min: { type: number, default: 40 }
  hardware: { type: string, default: "", description: "The nodes' type, if the cluster does not tell" }

include:
  - steps:
      nodes:
        uses: cluster.nodes
        with: { accelerator: b200, hardware: "${{ inputs.hardware }}", min: 2 }
  - parts/nccl-all-gather.yaml # net, all-gather
  - parts/nccl-split.yaml
