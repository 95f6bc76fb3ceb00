# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: burn-in
description: Load every node's GPUs for a time, and find those that fail, throttle or count errors meanwhile.

inputs:
  duration: { type: string, default: 1h, description: "How long the GPUs are loaded: half by DCGM, half by NCCL" }
  level: { type: integer, default: 2, options: [1, 2, 3, 4], description: The level of dcgmi diag }
  dcgm: { type: boolean, default: true, description: "Whether to run dcgmi diag, which needs NVIDIA GPUs" }
  nics: { type: boolean, default: true, description: "Whether to watch the fabric NICs, which needs RDMA" }
  min_busbw: { type: number, threshold: true, default: 0, description: Lowest bus bandwidth within a node in GB/s }
  hardware: { type: string, default: "", description: "The nodes' type, if the cluster does not tell" }
  gpus: { type: integer, threshold: true, default: 0, description: "GPUs on a node; 0 takes the type's, or the most that a like node has" }
  min_driver: { type: string, threshold: true, default: "535.0", description: The oldest NVIDIA driver that passes }
  limits: { type: map, threshold: true, default: {}, description: The `limits` of gpu.check }
  skip: { type: list, default: [], description: "Checks of gpu.check to leave out, such as [xid]" }
  max_errors: { type: integer, threshold: true, default: 10, description: The rise in a NIC's bad packets that is only a warning }
  image: { type: string, default: "", description: An image with a shell in place of the probe image }
  smi_image: { type: string, default: "", description: "An image to run nvidia-smi or amd-smi in, where the host cannot" }
  dcgm_image: { type: string, default: "", description: An image with DCGM }
  nccl_image: { type: string, default: "", description: "An image with nccl-tests, or with rccl-tests for AMD" }

# A node whose GPUs fail one step is spared the load of the next.
steps:
  nodes:
    uses: cluster.nodes
    with:
      hardware: ${{ inputs.hardware }}

  gpus_before:
    uses: gpu.check
    with:
      nodes: ${{ steps.nodes.outputs.selected }}
      gpus: ${{ inputs.gpus }}
      min_driver: ${{ inputs.min_driver }}
      limits: ${{ inputs.limits }}
      skip: ${{ inputs.skip }}
      image: ${{ inputs.image }}
      smi_image: ${{ inputs.smi_image }}

  nics_before:
    if: inputs.nics
    uses: rdma.check
    with:
      nodes: ${{ steps.nodes.outputs.selected }}
      loopback: false
      image: ${{ inputs.image }}

  diag:
    if: inputs.dcgm
    needs: nodes
    after: [gpus_before, nics_before]
    uses: gpu.diag
    with:
      nodes: ${{ steps.gpus_before.outputs.good_nodes }}
      level: ${{ inputs.level }}
      duration: ${{ inputs.duration }}
      share: 0.5
      pcie_width: ${{ inputs.limits.pcie_width | default(0) }}
      image: ${{ inputs.dcgm_image }}

  nccl:
    needs: nodes
    after: [gpus_before, nics_before, diag]
    uses: gpu.all_reduce
    with:
      nodes: ${{ steps.diag.outputs.good_nodes | default(steps.gpus_before.outputs.good_nodes) }}
      duration: ${{ inputs.duration }}
      share: ${{ 0.5 if inputs.dcgm else 1 }}
      min_busbw: ${{ inputs.min_busbw }}
      image: ${{ inputs.nccl_image }}

  # Nodes that failed under load are read again too: their Xids and counters tell why.
  gpus_after:
    needs: nodes
    after: [gpus_before, nccl]
    uses: gpu.check
    with:
      nodes: ${{ steps.gpus_before.outputs.good_nodes }}
      since: ${{ steps.gpus_before.outputs.counters }}
      gpus: ${{ inputs.gpus }}
      min_driver: ${{ inputs.min_driver }}
      limits: ${{ inputs.limits }}
      skip: ${{ inputs.skip }}
      image: ${{ inputs.image }}
      smi_image: ${{ inputs.smi_image }}

  nics_after:
    if: inputs.nics
    needs: nodes
    after: [nics_before, nccl]
    uses: rdma.check
    with:
      nodes: ${{ steps.nics_before.outputs.good_nodes }}
      since: ${{ steps.nics_before.outputs.counters }}
      max_errors: ${{ inputs.max_errors }}
      loopback: false
      image: ${{ inputs.image }}

  roster:
    after: [gpus_before, nics_before, diag, nccl, gpus_after, nics_after]
    uses: fabric.roster
    with:
      nodes: ${{ steps.nodes.outputs.selected }}
      untested: ${{ steps.nodes.outputs.untested }}
      checks:
        - status: ${{ steps.gpus_before.status }}
          good: ${{ steps.gpus_before.outputs.good | default(none) }}
          bad: ${{ steps.gpus_before.outputs.bad | default(none) }}
        - status: ${{ steps.nics_before.status }}
          good: ${{ steps.nics_before.outputs.good | default(none) }}
          bad: ${{ steps.nics_before.outputs.bad | default(none) }}
        - status: ${{ steps.diag.status }}
          good: ${{ steps.diag.outputs.good | default(none) }}
          bad: ${{ steps.diag.outputs.bad | default(none) }}
        - status: ${{ steps.nccl.status }}
          good: ${{ steps.nccl.outputs.good | default(none) }}
          bad: ${{ steps.nccl.outputs.bad | default(none) }}
        - status: ${{ steps.gpus_after.status }}
          good: ${{ steps.gpus_after.outputs.good | default(none) }}
          bad: ${{ steps.gpus_after.outputs.bad | default(none) }}
        - status: ${{ steps.nics_after.status }}
          good: ${{ steps.nics_after.outputs.good | default(none) }}
          bad: ${{ steps.nics_after.outputs.bad | default(none) }}

outputs:
  good: ${{ steps.roster.outputs.good }}
  bad: ${{ steps.roster.outputs.bad }}
  unproven: ${{ steps.roster.outputs.unproven }}
  good_list: ${{ steps.roster.outputs.good_list }}
  bad_list: ${{ steps.roster.outputs.bad_list }}
  exclude_list: ${{ steps.roster.outputs.exclude_list }}
