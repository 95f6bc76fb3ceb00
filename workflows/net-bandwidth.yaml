# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: net-bandwidth
description: Measure TCP and RDMA between nodes, and name the NIC or the switch that is slow.

include:
  - parts/nodes.yaml
  - { file: parts/nics.yaml, if: '"rdma" in inputs.tests' }
  - { file: parts/switches.yaml, if: '"rdma" in inputs.tests' }
  - parts/bandwidth.yaml # tcp, rdma
  - parts/roster.yaml

outputs: ${{ roster.lists }}
