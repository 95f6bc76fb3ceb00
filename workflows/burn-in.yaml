# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: burn-in
description: Load every node's GPUs for a time, and find those that fail, throttle or count errors meanwhile.

inputs:
  duration: { type: string, default: 1h, description: "How long the GPUs are loaded: half by DCGM, half by NCCL" }
  level: { type: integer, default: null, options: [1, 2, 3, 4], description: The level of dcgmi diag }
  dcgm: { type: boolean, default: true, description: "Whether to run dcgmi diag, which needs NVIDIA GPUs" }
  nics: { type: boolean, default: true, description: "Whether to watch the fabric NICs, which needs RDMA" }
  min_busbw: { type: number, threshold: true, default: 0, description: The lowest bus bandwidth within a node in GB/s }
  max_errors: { type: integer, threshold: true, default: null, description: The rise in a NIC's bad packets that is only a warning }
  dcgm_image: { type: string, default: "", description: An image with DCGM }
  nccl_image: { type: string, default: "", description: "An image with nccl-tests, or with rccl-tests for AMD" }

include:
  - parts/nodes.yaml
  - parts/gpu-inputs.yaml

  # The counters before the load.
  - steps:
      gpus_before:
        uses: gpu.check
        with: &gpu-check
          gpus: ${{ inputs.gpus }}
          nvlinks: ${{ inputs.nvlinks }}
          min_driver: ${{ inputs.min_driver }}
          min_amd_driver: ${{ inputs.min_amd_driver }}
          xid_window: ${{ inputs.xid_window }}
          limits: ${{ inputs.limits }}
          skip: ${{ inputs.skip }}
          image: ${{ inputs.image }}
          smi_image: ${{ inputs.smi_image }}
      nics_before:
        if: inputs.nics
        uses: rdma.check
        with:
          loopback: false
          image: ${{ inputs.image }}

  # The load. A node whose GPUs have failed a step gets none in the next.
  - steps:
      diag:
        if: inputs.dcgm
        uses: gpu.diag
        with:
          level: ${{ inputs.level }}
          duration: ${{ inputs.duration }}
          share: 0.5
          pcie_width: ${{ inputs.limits.pcie_width | default(0) }}
          image: ${{ inputs.dcgm_image }}
      nccl:
        after: diag
        uses: gpu.all_reduce
        with:
          duration: ${{ inputs.duration }}
          share: ${{ 0.5 if inputs.dcgm else 1 }}
          min_busbw: ${{ inputs.min_busbw }}
          image: ${{ inputs.nccl_image }}

  # Nodes that failed under load are read again too: their Xids and counters tell why.
  - steps:
      gpus_after:
        after: [gpus_before, nccl]
        uses: gpu.check
        with:
          <<: *gpu-check
          since: ${{ steps.gpus_before.outputs.counters }}
      nics_after:
        if: inputs.nics
        after: [nics_before, nccl]
        uses: rdma.check
        with:
          since: ${{ steps.nics_before.outputs.counters }}
          max_errors: ${{ inputs.max_errors }}
          loopback: false
          image: ${{ inputs.image }}

  - parts/checks.yaml # your own checks, from the input `checks`
  - parts/roster.yaml

outputs: ${{ roster.lists }}
