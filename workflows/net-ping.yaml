# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: net-ping
description: Ping over RDMA from every NIC, along and across rails, and name the part that does not answer.

inputs:
  hardware: { type: string, default: "", description: "The nodes' type, if the cluster does not tell" }
  pattern: { type: string, default: ring, options: [ring, pairwise, star, mesh], description: Who is tested against whom }
  server: { type: string, default: "", description: "The server of a star; giving it asks for a star" }
  clients: { type: list, default: [], description: "The clients of a star; giving them asks for a star" }

  # The fabric
  rails: { type: integer, threshold: true, default: 0, description: "Fabric ports on a node; 0 takes the type's, or the most that a like node has" }
  gbps: { type: number, threshold: true, default: 0, description: "The rate of each in Gb/s; 0 takes the type's, or the fastest like node's" }
  rdma_type: { type: string, default: "", options: ["", ib, roce, efa], description: The kind of network }
  devices: { type: list, default: [], description: "The fabric's devices by name, where they cannot be told from the others" }
  gid_index: { type: integer, default: null, description: "On RoCE, the GID index; by default each NIC's own RoCE v2 GID" }
  switches: { type: string, default: "", description: "A file that names the switches: a list of leaves, ibnetdiscover's output or topology.conf" }
  switch_label: { type: string, default: "", description: "The node label that names a node's leaf switch" }
  discover: { type: boolean, default: true, description: "On InfiniBand, ask ibnetdiscover for the switches" }

  # Pings
  rail_only: { type: boolean, default: null, description: "Whether a NIC reaches only its own rail; by default the type says" }
  ping_tries: { type: integer, default: 3, description: How often a ping is tried }
  ping_iterations: { type: integer, default: 10, description: The round trips of one ping }
  ping_timeout: { type: string, default: 10s, description: How long one try may take }

  # Images
  image: { type: string, default: "", description: An image with a shell in place of the probe image }
  tools_image: { type: string, default: "", description: An image with the RDMA tools }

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
      loopback: false
      image: ${{ inputs.image }}
      tools_image: ${{ inputs.tools_image }}

  switches:
    after: nics
    uses: fabric.switches
    with:
      nodes: ${{ steps.nodes.outputs.selected }}
      inventory: ${{ steps.nics.outputs.inventory | default([]) }}
      file: ${{ inputs.switches }}
      label: ${{ inputs.switch_label }}
      discover: ${{ inputs.discover }}
      image: ${{ inputs.tools_image }}

  ping:
    after: [nics, switches]
    uses: fabric.ping
    with:
      nodes: ${{ steps.nodes.outputs.selected }}
      inventory: ${{ steps.nics.outputs.inventory | default([]) }}
      switches: ${{ steps.switches.outputs.leaves | default({}) }}
      pattern: ${{ inputs.pattern }}
      server: ${{ inputs.server }}
      clients: ${{ inputs.clients }}
      rail_only: ${{ inputs.rail_only | default(none) }}
      gid_index: ${{ inputs.gid_index | default(none) }}
      tries: ${{ inputs.ping_tries }}
      iterations: ${{ inputs.ping_iterations }}
      time_limit: ${{ inputs.ping_timeout }}
      image: ${{ inputs.tools_image }}

  roster:
    after: [nics, ping]
    uses: fabric.roster
    with:
      nodes: ${{ steps.nodes.outputs.selected }}
      untested: ${{ steps.nodes.outputs.untested }}
      checks:
        - status: ${{ steps.nics.status }}
          good: ${{ steps.nics.outputs.good | default(none) }}
          bad: ${{ steps.nics.outputs.bad | default(none) }}
        - status: ${{ steps.ping.status }}
          good: ${{ steps.ping.outputs.good | default(none) }}
          bad: ${{ steps.ping.outputs.bad | default(none) }}

outputs:
  good: ${{ steps.roster.outputs.good }}
  bad: ${{ steps.roster.outputs.bad }}
  unproven: ${{ steps.roster.outputs.unproven }}
  good_list: ${{ steps.roster.outputs.good_list }}
  bad_list: ${{ steps.roster.outputs.bad_list }}
  exclude_list: ${{ steps.roster.outputs.exclude_list }}
