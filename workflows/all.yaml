# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: all
description: Check the dependencies, every GPU, NIC and link, then NCCL; go on with the good nodes after a failure.

# Each part runs after the one before, however that ended. The run keeps a roster of the nodes, so
# a node that fails one test gets no load that it cannot take. `flow schema all` lists the inputs.
include:
  - parts/deps.yaml
  - parts/nodes.yaml
  - { file: parts/gpu.yaml, rename: { limits: gpu_limits } }
  - parts/nics.yaml
  - parts/checks.yaml # your own checks, from the input `checks`
  - parts/switches.yaml
  - parts/ping.yaml
  - parts/bandwidth.yaml # tcp, rdma
  - parts/nccl.yaml # nvls, split-nvls, nvreg, nccl, all-gather, split
  - { file: parts/mark.yaml, with: { mark_reason: failed the playbook all } } # roster, mark

outputs: ${{ roster.lists }}
