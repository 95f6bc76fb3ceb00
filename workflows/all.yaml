# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: all
description: Check the dependencies, every GPU, NIC and link, then NCCL; go on with the good nodes after a failure.

inputs:
  hardware: { type: string, default: "", description: "The nodes' type, if the cluster does not tell" }
  pattern: { type: string, default: ring, options: [ring, pairwise, star, mesh], description: Who is tested against whom }
  server: { type: string, default: "", description: "The server of a star; giving it asks for a star" }
  clients: { type: list, default: [], description: "The clients of a star; giving them asks for a star" }

  # Dependencies and GPUs
  preset: { type: string, default: "", description: "A list of CRDs and operators from presets/, such as rhaii" }
  crds: { type: list, default: [], description: CRDs that must exist }
  operators: { type: map, default: {}, description: "Operators that must be ready, each with a list of its namespaces" }
  gpus: { type: integer, threshold: true, default: 0, description: "GPUs on a node; 0 takes the type's, or the most that a like node has" }
  nvlinks: { type: integer, threshold: true, default: 0, description: "NVLinks on a GPU; 0 takes the type's, or the most that a like GPU has" }
  min_driver: { type: string, threshold: true, default: "535.0", description: The oldest NVIDIA driver that passes }
  min_amd_driver: { type: string, threshold: true, default: "6.0", description: The oldest amdgpu driver that passes }
  skip: { type: list, default: [], description: "Checks of gpu.check to leave out, such as [xid]" }
  gpu_limits: { type: map, threshold: true, default: {}, description: The `limits` of gpu.check }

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

  # Pings
  rail_only: { type: boolean, default: null, description: "Whether a NIC reaches only its own rail; by default the type says" }
  ping_tries: { type: integer, default: 3, description: How often a ping is tried }
  ping_iterations: { type: integer, default: 10, description: The round trips of one ping }
  ping_timeout: { type: string, default: 10s, description: How long one try may take }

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

  # NCCL
  net_min: { type: number, threshold: true, default: 0, description: A further floor on the all-reduce's bus bandwidth over the network in GB/s }
  nvls_min: { type: number, threshold: true, default: 0, description: A further floor over NVLink between nodes in GB/s }
  max_bytes: { type: string, default: 16G, description: The largest message }
  env: { type: map, default: {}, description: More environment for the ranks }
  slurm: { type: map, default: {}, description: The `slurm` settings of nccl.run }

  # Images
  image: { type: string, default: "", description: An image with a shell in place of the probe image }
  tools_image: { type: string, default: "", description: "An image with the RDMA tools; on EFA the bandwidth test needs one built against libefa" }
  tcp_image: { type: string, default: "", description: An image with iperf3 }
  smi_image: { type: string, default: "", description: "An image to run nvidia-smi or amd-smi in, where the host cannot" }
  nccl_image: { type: string, default: "", description: "An image in place of the NCCL runtime's" }

  # Taking bad nodes out of service
  mark: { type: string, default: none, options: [none, cordon, drain], description: "What to do with the bad nodes; needs --yes" }
  mark_max: { type: integer, default: 3, description: The most nodes that flow may hold out of service }

steps:
  deps:
    timeout: 5m
    uses: cluster.deps
    with:
      preset: ${{ inputs.preset }}
      crds: ${{ inputs.crds }}
      operators: ${{ inputs.operators }}

  nodes:
    uses: cluster.nodes
    with:
      hardware: ${{ inputs.hardware }}

  gpu:
    uses: gpu.check
    with:
      nodes: ${{ steps.nodes.outputs.selected }}
      gpus: ${{ inputs.gpus }}
      nvlinks: ${{ inputs.nvlinks }}
      min_driver: ${{ inputs.min_driver }}
      min_amd_driver: ${{ inputs.min_amd_driver }}
      limits: ${{ inputs.gpu_limits }}
      skip: ${{ inputs.skip }}
      image: ${{ inputs.image }}
      smi_image: ${{ inputs.smi_image }}

  nics:
    after: gpu
    uses: rdma.check
    with:
      nodes: ${{ steps.gpu.outputs.good_nodes | default(steps.nodes.outputs.selected) }}
      rails: ${{ inputs.rails }}
      gbps: ${{ inputs.gbps }}
      rdma_type: ${{ inputs.rdma_type }}
      devices: ${{ inputs.devices }}
      loopback: ${{ inputs.loopback }}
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

  # Each test runs `after` the one before, on the nodes that it left. Where a step was skipped or
  # ended without outputs, the latest one that has them counts.
  ping:
    after: [gpu, nics, switches]
    uses: fabric.ping
    with:
      nodes: ${{ steps.nics.outputs.good_nodes | default(steps.gpu.outputs.good_nodes) | default(steps.nodes.outputs.selected) }}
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

  tcp:
    if: '"tcp" in inputs.tests'
    after: [gpu, nics, ping]
    uses: fabric.tcp
    with:
      nodes: ${{ steps.ping.outputs.remaining | default(steps.nics.outputs.good_nodes) | default(steps.gpu.outputs.good_nodes) | default(steps.nodes.outputs.selected) }}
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
    after: [gpu, nics, switches, ping, tcp]
    uses: fabric.rdma
    with:
      nodes: ${{ steps.tcp.outputs.remaining | default(steps.ping.outputs.remaining) | default(steps.nics.outputs.good_nodes) | default(steps.gpu.outputs.good_nodes) | default(steps.nodes.outputs.selected) }}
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

  # Only GB200 on these two clouds needs the driver's flag.
  nvreg:
    after: [nodes, gpu, nics, ping, tcp, rdma]
    when: steps.nodes.status == "pass" and "gb200" in steps.nodes.outputs.accelerators and steps.nodes.outputs.service in ["eks", "oke"]
    uses: gpu.nvreg
    with:
      accelerator: gb200
      nodes: ${{ steps.rdma.outputs.remaining | default(steps.tcp.outputs.remaining) | default(steps.ping.outputs.remaining) | default(steps.nics.outputs.good_nodes) | default(steps.gpu.outputs.good_nodes) | default(steps.nodes.outputs.selected) }}

  # A node without the flag would fall back to sockets, and spoil the others' result.
  nccl:
    after: [gpu, nics, ping, tcp, rdma, nvreg]
    timeout: 30m
    steps:
      launch:
        uses: nccl.run
        with:
          nodes: &on-the-network >-
            ${{ steps.rdma.outputs.remaining | default(steps.tcp.outputs.remaining) | default(steps.ping.outputs.remaining)
            | default(steps.nics.outputs.good_nodes) | default(steps.gpu.outputs.good_nodes) | default(steps.nodes.outputs.selected)
            | rejectattr("name", "in", steps.nvreg.outputs.bad | default([])) }}
          max_bytes: ${{ inputs.max_bytes }}
          env: ${{ inputs.env }}
          image: ${{ inputs.nccl_image }}
          slurm: ${{ inputs.slurm }}
          defer_verdict: true
      verify:
        after: launch # what did run is judged, even if other nodes' job did not
        uses: nccl.verify
        with:
          job: '${{ steps.launch.outputs.job | default({"launches": []}) }}'
          transport: net
          min_busbw: ${{ inputs.net_min }}

  # On few nodes an all-reduce does most of its work over NVLink, which hides a slow node. An
  # all-gather cannot. If the all-reduce has failed, `split` runs all-gathers in any case.
  all-gather:
    after: [gpu, nics, ping, tcp, rdma, nvreg, nccl]
    when: steps.nccl.status not in ["fail", "error"]
    timeout: 30m
    steps:
      launch:
        uses: nccl.run
        with:
          nodes: *on-the-network
          collective: all_gather
          max_bytes: ${{ inputs.max_bytes }}
          env: ${{ inputs.env }}
          image: ${{ inputs.nccl_image }}
          slurm: ${{ inputs.slurm }}
          defer_verdict: true
      verify:
        after: launch # what did run is judged, even if other nodes' job did not
        uses: nccl.verify
        with:
          job: '${{ steps.launch.outputs.job | default({"launches": []}) }}'
          transport: net

  split:
    after: [gpu, nics, switches, ping, tcp, rdma, nvreg, nccl, all-gather]
    when: steps.nccl.status in ["fail", "error"] or steps["all-gather"].status in ["fail", "error"]
    uses: nccl.split
    with:
      nodes: *on-the-network
      switches: ${{ steps.switches.outputs.leaves | default({}) }}
      run:
        max_bytes: ${{ inputs.max_bytes }}
        env: ${{ inputs.env }}
        image: ${{ inputs.nccl_image }}
        slurm: ${{ inputs.slurm }}

  nvls:
    after: [nodes, gpu, nics, ping, tcp, rdma, split]
    when: steps.nodes.status == "pass" and (steps.nodes.outputs.nvlink or inputs.nvls_min != 0)
    timeout: 30m
    steps:
      launch:
        uses: nccl.run
        with:
          nodes: >-
            ${{ steps.rdma.outputs.remaining | default(steps.tcp.outputs.remaining) | default(steps.ping.outputs.remaining)
            | default(steps.nics.outputs.good_nodes) | default(steps.gpu.outputs.good_nodes) | default(steps.nodes.outputs.selected)
            | rejectattr("name", "in", steps.split.outputs.bad | default([])) }}
          variant: nvls
          max_bytes: ${{ inputs.max_bytes }}
          env: ${{ inputs.env }}
          image: ${{ inputs.nccl_image }}
          slurm: ${{ inputs.slurm }}
          defer_verdict: true
      verify:
        after: launch # what did run is judged, even if other nodes' job did not
        uses: nccl.verify
        with:
          job: '${{ steps.launch.outputs.job | default({"launches": []}) }}'
          transport: nvls
          min_busbw: ${{ inputs.nvls_min }}
    outputs:
      good: ${{ steps.verify.outputs.good }}
      bad: ${{ steps.verify.outputs.bad }}
      suspects: >- # the nodes of the cliques whose run was slow, wrong or hung
        ${{ steps.launch.outputs.nodes | rejectattr("name", "in", steps.verify.outputs.good | default([]))
          if steps.verify.status in ["fail", "error"] or steps.launch.outputs.cut_short | default(false) else [] }}

  split-nvls:
    after: nvls
    when: steps.nvls.outputs.suspects | default([]) | length >= 3
    uses: nccl.split
    with:
      nodes: ${{ steps.nvls.outputs.suspects }}
      run:
        variant: nvls
        max_bytes: ${{ inputs.max_bytes }}
        env: ${{ inputs.env }}
        image: ${{ inputs.nccl_image }}
        slurm: ${{ inputs.slurm }}

  roster:
    after: [gpu, nics, ping, tcp, rdma, nvreg, nccl, all-gather, split, nvls, split-nvls]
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
      checks:
        - status: ${{ steps.gpu.status }}
          good: ${{ steps.gpu.outputs.good | default(none) }}
          bad: ${{ steps.gpu.outputs.bad | default(none) }}
        - status: ${{ steps.nics.status }}
          good: ${{ steps.nics.outputs.good | default(none) }}
          bad: ${{ steps.nics.outputs.bad | default(none) }}
        - status: ${{ steps.ping.status }}
          good: ${{ steps.ping.outputs.good | default(none) }}
          bad: ${{ steps.ping.outputs.bad | default(none) }}
        - status: ${{ steps.tcp.status }}
          good: ${{ steps.tcp.outputs.good | default(none) }}
          bad: ${{ steps.tcp.outputs.bad | default(none) }}
        - status: ${{ steps.rdma.status }}
          good: ${{ steps.rdma.outputs.good | default(none) }}
          bad: ${{ steps.rdma.outputs.bad | default(none) }}
        # The flag is checked only on GB200 nodes. One whose driver could not be read is not bad.
        - status: ${{ steps.nvreg.status }}
          good: >-
            ${{ steps.nodes.outputs.selected | pluck("name")
            | reject("in", steps.nvreg.outputs.bad | default(steps.nodes.outputs.selected | pluck("name"))) }}
          bad: ${{ steps.nvreg.outputs.nodes | default([]) | rejectattr("flag", "in", ["set", "unreadable"]) | pluck("node") }}
        # The split does not hold its parts to `net_min`, so it cannot prove that a node meets that.
        - status: ${{ steps.nccl.status }}
          good: ${{ steps.split.outputs.good | default(none) if inputs.net_min == 0 else none }}
          bad: ${{ steps.split.outputs.bad | default(none) }}
        - status: ${{ steps["all-gather"].status }}
          good: ${{ steps.split.outputs.good | default(none) }}
        - status: ${{ steps.nvls.status }}
          good: ${{ steps.nvls.outputs.good | default(none) }}
          bad: ${{ steps.nvls.outputs.bad | default([]) + steps["split-nvls"].outputs.bad | default([]) }}

  mark:
    if: inputs.mark != "none"
    uses: cluster.cordon
    with:
      nodes: ${{ steps.roster.outputs.bad }}
      reason: failed the playbook all
      max: ${{ inputs.mark_max }}
      drain: ${{ inputs.mark == "drain" }}

outputs:
  good: ${{ steps.roster.outputs.good }}
  bad: ${{ steps.roster.outputs.bad }}
  unproven: ${{ steps.roster.outputs.unproven }}
  good_list: ${{ steps.roster.outputs.good_list }}
  bad_list: ${{ steps.roster.outputs.bad_list }}
  exclude_list: ${{ steps.roster.outputs.exclude_list }}
