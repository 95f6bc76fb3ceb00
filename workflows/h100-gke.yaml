# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: h100-gke
description: Prove that H100 nodes on GKE all-reduce over TCPXO.

inputs:
  net_min: { type: number, default: 40 }

include:
  - steps:
      nodes:
        uses: cluster.nodes
        with: { accelerator: h100, service: gke, min: 2 }
  - parts/nccl-all-reduce.yaml # net
  - parts/nccl-split.yaml
