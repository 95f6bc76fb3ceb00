# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: net-checks
description: Check every fabric NIC's presence, state, rate and error counters, and pair it with a GPU.

inputs:
  hardware: { type: string, default: "", description: "The nodes' type, if the cluster does not tell" }
  rails: { type: integer, threshold: true, default: 0, description: "Fabric ports on a node; 0 takes the type's, or the most that a like node has" }
  gbps: { type: number, threshold: true, default: 0, description: "The rate of each in Gb/s; 0 takes the type's, or the fastest like node's" }
  rdma_type: { type: string, default: "", options: ["", ib, roce, efa], description: The kind of network }
  devices: { type: list, default: [], description: "The fabric's devices by name, where they cannot be told from the others" }
  watch: { type: string, default: 5s, description: How long the error counters are watched }
  max_errors: { type: integer, threshold: true, default: null, description: "The rise in bad packets that is only a warning; 10 by default" }
  loopback: { type: boolean, default: true, description: "On a flat bus, pair NICs with GPUs by measured bandwidth" }
  skip: { type: list, default: [], description: "Checks to leave out, such as [error_counters]" }
  image: { type: string, default: "", description: An image with a shell in place of the probe image }
  tools_image: { type: string, default: "", description: An image with perftest for the loopback test }

steps:
  nodes:
    uses: cluster.nodes
    with:
      hardware: ${{ inputs.hardware }}

  nics:
    uses: rdma.check
    with:
      nodes: ${{ steps.nodes.outputs.selected }}
      rails: ${{ inputs.rails }}
      gbps: ${{ inputs.gbps }}
      rdma_type: ${{ inputs.rdma_type }}
      devices: ${{ inputs.devices }}
      watch: ${{ inputs.watch }}
      max_errors: ${{ inputs.max_errors | default(none) }}
      loopback: ${{ inputs.loopback }}
      skip: ${{ inputs.skip }}
      image: ${{ inputs.image }}
      tools_image: ${{ inputs.tools_image }}

outputs:
  good: ${{ steps.nics.outputs.good }}
  bad: ${{ steps.nics.outputs.bad }}
  good_list: ${{ steps.nics.outputs.good_list }}
  bad_list: ${{ steps.nics.outputs.bad_list }}
