flow: 1
description: "The step split-nvls, which finds the nodes that spoiled the job of parts/nccl-nvls.yaml."

include: [parts/nccl-inputs.yaml]

steps:
  split-nvls:
    after: nvls
    when: roster.suspected.nvls | default([]) | length >= 3
    uses: nccl.split
    with:
      run:
        variant: nvls
        max_bytes: ${{ inputs.max_bytes }}
        env: ${{ inputs.env }}
        image: ${{ inputs.nccl_image }}
        workload: ${{ inputs.workload }}
        slurm: ${{ inputs.slurm }}
