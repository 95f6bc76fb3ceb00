# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: gpu
description: Check every NVIDIA or AMD GPU's presence, driver, memory, clocks and links, without loading it.

inputs:
  hardware: { type: string, default: "", description: "The nodes' type, if the cluster does not tell" }
  gpus: { type: integer, threshold: true, default: 0, description: "GPUs on a node; 0 takes the type's, or the most that a like node has" }
  nvlinks: { type: integer, threshold: true, default: 0, description: "NVLinks on a GPU; 0 takes the type's, or the most that a like GPU has" }
  min_driver: { type: string, threshold: true, default: "535.0", description: The oldest NVIDIA driver that passes }
  min_amd_driver: { type: string, threshold: true, default: "6.0", description: The oldest amdgpu driver that passes }
  xid_window: { type: string, default: 24h, description: How long a fault in the kernel log counts as recent }
  limits: { type: map, threshold: true, default: {}, description: "The `limits` of gpu.check, such as {pcie_width: 8}" }
  skip: { type: list, default: [], description: "Checks to leave out, such as [xid]" }
  image: { type: string, default: "", description: An image with a shell in place of the probe image }
  smi_image: { type: string, default: "", description: "An image to run nvidia-smi or amd-smi in, where the host cannot" }

steps:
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
      xid_window: ${{ inputs.xid_window }}
      limits: ${{ inputs.limits }}
      skip: ${{ inputs.skip }}
      image: ${{ inputs.image }}
      smi_image: ${{ inputs.smi_image }}

outputs:
  good: ${{ steps.gpu.outputs.good }}
  bad: ${{ steps.gpu.outputs.bad }}
  good_list: ${{ steps.gpu.outputs.good_list }}
  bad_list: ${{ steps.gpu.outputs.bad_list }}
