# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: gpu
description: Check every NVIDIA or AMD GPU's presence, driver, memory, clocks and links, without loading it.

include:
  - parts/nodes.yaml
  - parts/gpu.yaml
  - parts/checks.yaml # your own checks, from the input `checks`

outputs:
  good: ${{ roster.good }}
  bad: ${{ roster.bad }}
  good_list: ${{ roster.lists.good_list }}
  bad_list: ${{ roster.lists.bad_list }}
