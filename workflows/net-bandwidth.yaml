# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: net-bandwidth
description: Measure TCP and RDMA between nodes, and name the NIC or the switch that is slow.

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
  loopback: { type: boolean, default: true, description: "On a flat bus, pair NICs with GPUs by measured bandwidth" }

  # Bandwidth. A pass mark that is given without a warn mark is a hard limit.
  tests: { type: list, default: [tcp, rdma], options: [tcp, rdma], description: Which of the two to run }
  duration: { type: string, default: 5s, description: How long each test lasts }
  tcp_pass: { type: number, threshold: true, default: null, description: "The lowest TCP bandwidth that passes in Gb/s; 5 by default" }
  tcp_warn: { type: number, threshold: true, default: null, description: "The lowest that only warns; 1 by default" }
  latency_pass: { type: number, threshold: true, default: null, description: "The longest TCP round trip that passes in ms; 0.5 by default" }
  latency_warn: { type: number, threshold: true, default: null, description: "The longest that only warns; 1 by default" }
  tcp_outlier: { type: number, threshold: true, default: null, description: "The share below the fleet's median from which a TCP bandwidth warns; 0.4 by default" }
  rdma_pass: { type: number, threshold: true, default: null, description: "The share of the port's rate that passes; 0.9 by default" }
  rdma_warn: { type: number, threshold: true, default: null, description: "The share that only warns; 0.8 by default" }
  rdma_pass_gbps: { type: number, threshold: true, default: 0, description: "In place of rdma_pass for one NIC, in Gb/s" }
  rdma_warn_gbps: { type: number, threshold: true, default: 0, description: "In place of rdma_warn for one NIC, in Gb/s" }
  all_pass_gbps: { type: number, threshold: true, default: 0, description: "In place of rdma_pass for all NICs at once, in Gb/s" }
  all_warn_gbps: { type: number, threshold: true, default: 0, description: "In place of rdma_warn for all NICs at once, in Gb/s" }
  rdma_outlier: { type: number, threshold: true, default: null, description: "The share below the fleet's median from which an RDMA bandwidth warns; 0.05 by default" }
  gpudirect: { type: string, default: auto, options: [auto, peermem, dmabuf, "off"], description: "How a NIC reaches its GPU's memory" }
  operation: { type: string, default: write, options: [write, read], description: The RDMA operation }
  qps: { type: integer, default: 4, description: The queue pairs of each NIC }
  message_size: { type: integer, default: 1048576, description: The size of an RDMA message in bytes }

  # Images
  image: { type: string, default: "", description: An image with a shell in place of the probe image }
  tools_image: { type: string, default: "", description: "An image with the RDMA tools; on EFA the bandwidth test needs one built against libefa" }
  tcp_image: { type: string, default: "", description: An image with iperf3 }

steps:
  nodes:
    uses: cluster.nodes
    with:
      hardware: ${{ inputs.hardware }}

  nics:
    if: '"rdma" in inputs.tests'
    uses: rdma.check
    with:
      nodes: ${{ steps.nodes.outputs.selected }}
      rails: ${{ inputs.rails }}
      gbps: ${{ inputs.gbps }}
      rdma_type: ${{ inputs.rdma_type }}
      devices: ${{ inputs.devices }}
      loopback: ${{ inputs.loopback }}
      image: ${{ inputs.image }}
      tools_image: ${{ inputs.tools_image }}

  switches:
    if: '"rdma" in inputs.tests'
    after: nics
    uses: fabric.switches
    with:
      nodes: ${{ steps.nodes.outputs.selected }}
      inventory: ${{ steps.nics.outputs.inventory | default([]) }}
      file: ${{ inputs.switches }}
      label: ${{ inputs.switch_label }}
      discover: ${{ inputs.discover }}
      image: ${{ inputs.tools_image }}

  tcp:
    if: '"tcp" in inputs.tests'
    after: switches
    uses: fabric.tcp
    with:
      nodes: ${{ steps.nodes.outputs.selected }}
      pattern: ${{ inputs.pattern }}
      server: ${{ inputs.server }}
      clients: ${{ inputs.clients }}
      pass_gbps: ${{ inputs.tcp_pass | default(none) }}
      warn_gbps: ${{ inputs.tcp_warn | default(none) }}
      pass_ms: ${{ inputs.latency_pass | default(none) }}
      warn_ms: ${{ inputs.latency_warn | default(none) }}
      outlier: ${{ inputs.tcp_outlier | default(none) }}
      duration: ${{ inputs.duration }}
      image: ${{ inputs.tcp_image }}

  rdma:
    if: '"rdma" in inputs.tests'
    after: [nics, switches, tcp]
    uses: fabric.rdma
    with:
      nodes: ${{ steps.nodes.outputs.selected }}
      inventory: ${{ steps.nics.outputs.inventory | default([]) }}
      switches: ${{ steps.switches.outputs.leaves | default({}) }}
      pattern: ${{ inputs.pattern }}
      server: ${{ inputs.server }}
      clients: ${{ inputs.clients }}
      pass_share: ${{ inputs.rdma_pass | default(none) }}
      warn_share: ${{ inputs.rdma_warn | default(none) }}
      pass_gbps: ${{ inputs.rdma_pass_gbps }}
      warn_gbps: ${{ inputs.rdma_warn_gbps }}
      all_pass_gbps: ${{ inputs.all_pass_gbps }}
      all_warn_gbps: ${{ inputs.all_warn_gbps }}
      outlier: ${{ inputs.rdma_outlier | default(none) }}
      gpudirect: ${{ inputs.gpudirect }}
      operation: ${{ inputs.operation }}
      gid_index: ${{ inputs.gid_index | default(none) }}
      qps: ${{ inputs.qps }}
      message_size: ${{ inputs.message_size }}
      duration: ${{ inputs.duration }}
      image: ${{ inputs.tools_image }}

  roster:
    after: [nics, tcp, rdma]
    uses: fabric.roster
    with:
      nodes: ${{ steps.nodes.outputs.selected }}
      untested: ${{ steps.nodes.outputs.untested }}
      tests: ${{ inputs.tests }}
      thresholds:
        tcp:
          tcp_pass: ${{ inputs.tcp_pass | default(none) }}
          tcp_warn: ${{ inputs.tcp_warn | default(none) }}
          latency_pass: ${{ inputs.latency_pass | default(none) }}
          latency_warn: ${{ inputs.latency_warn | default(none) }}
          tcp_outlier: ${{ inputs.tcp_outlier | default(none) }}
        rdma:
          rdma_pass: ${{ inputs.rdma_pass | default(none) }}
          rdma_warn: ${{ inputs.rdma_warn | default(none) }}
          rdma_outlier: ${{ inputs.rdma_outlier | default(none) }}
          rdma_pass_gbps: ${{ inputs.rdma_pass_gbps }}
          rdma_warn_gbps: ${{ inputs.rdma_warn_gbps }}
          all_pass_gbps: ${{ inputs.all_pass_gbps }}
          all_warn_gbps: ${{ inputs.all_warn_gbps }}
          rails: ${{ inputs.rails }}
          gbps: ${{ inputs.gbps }}
      checks:
        - status: ${{ steps.nics.status }}
          good: ${{ steps.nics.outputs.good | default(none) }}
          bad: ${{ steps.nics.outputs.bad | default(none) }}
        - status: ${{ steps.tcp.status }}
          good: ${{ steps.tcp.outputs.good | default(none) }}
          bad: ${{ steps.tcp.outputs.bad | default(none) }}
        - status: ${{ steps.rdma.status }}
          good: ${{ steps.rdma.outputs.good | default(none) }}
          bad: ${{ steps.rdma.outputs.bad | default(none) }}

outputs:
  good: ${{ steps.roster.outputs.good }}
  bad: ${{ steps.roster.outputs.bad }}
  unproven: ${{ steps.roster.outputs.unproven }}
  good_list: ${{ steps.roster.outputs.good_list }}
  bad_list: ${{ steps.roster.outputs.bad_list }}
  exclude_list: ${{ steps.roster.outputs.exclude_list }}
