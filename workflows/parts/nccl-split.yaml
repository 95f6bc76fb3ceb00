# One slow node slows a whole job. Jobs on fewer and fewer nodes find it, if there are three or more.
flow: 1
description: "The group split, which finds the nodes that spoiled a job over the network. It reads the step nodes."

include: [parts/nccl-inputs.yaml]

steps:
  split:
    after: nodes
    when: roster.suspected.net | default([]) | length >= 3
    steps:
      switches:
        uses: fabric.switches
      search:
        needs: switches
        uses: nccl.split
        with:
          run:
            max_bytes: ${{ inputs.max_bytes }}
            env: ${{ inputs.env }}
            image: ${{ inputs.nccl_image }}
            workload: ${{ inputs.workload }}
            slurm: ${{ inputs.slurm }}
