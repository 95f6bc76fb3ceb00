flow: 1
description: "The step gpu: every GPU's presence, driver, memory, clocks and links, without load."

include: [parts/gpu-inputs.yaml]

steps:
  gpu:
    uses: gpu.check
    with:
      gpus: ${{ inputs.gpus }}
      nvlinks: ${{ inputs.nvlinks }}
      min_driver: ${{ inputs.min_driver }}
      min_amd_driver: ${{ inputs.min_amd_driver }}
      xid_window: ${{ inputs.xid_window }}
      limits: ${{ inputs.limits }}
      skip: ${{ inputs.skip }}
      image: ${{ inputs.image }}
      smi_image: ${{ inputs.smi_image }}
