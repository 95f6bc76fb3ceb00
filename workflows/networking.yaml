# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: networking
description: Check every NIC, ping it and measure it; go on with the good nodes after a failure.

include:
  - parts/nodes.yaml
  - parts/nics.yaml
  - parts/switches.yaml
  - parts/ping.yaml
  - parts/bandwidth.yaml # tcp, rdma
  - { file: parts/mark.yaml, with: { mark_reason: failed the playbook networking } } # roster, mark

outputs: ${{ roster.lists }}
