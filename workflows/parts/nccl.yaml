flow: 1
description: "All NCCL tests: the steps nvls, split-nvls, nvreg, nccl, all-gather and split."

include:
  - parts/nodes.yaml
  # NVLink comes first, so that a node which lacks the driver flag still gets that test.
  - parts/nccl-nvls.yaml
  - parts/nccl-split-nvls.yaml
  - parts/nvreg.yaml
  - { file: parts/nccl-all-reduce.yaml, rename_steps: { net: nccl } }

steps:
  # On few nodes an all-reduce does most of its work over NVLink, which hides a slow node.
  # An all-gather cannot do that. On many nodes the all-reduce shows a slow node by itself.
  all-gather:
    after: nccl
    # If no node got through the all-reduce, `split` runs all-gathers on them in any case.
    when: >-
      steps.nccl.outputs.smallest_job | default(0) <= 16
      and (steps.nccl.status not in ["fail", "error"] or roster.good | length > 0)
    timeout: 30m
    steps:
      launch:
        uses: nccl.run
        with:
          collective: all_gather
          max_bytes: ${{ inputs.max_bytes }}
          env: ${{ inputs.env }}
          image: ${{ inputs.nccl_image }}
          workload: ${{ inputs.workload }}
          slurm: ${{ inputs.slurm }}
          defer_verdict: true
      verify:
        after: launch # the jobs that did run are judged, even if another could not start
        uses: nccl.verify
        with:
          job: '${{ steps.launch.outputs.job | default({"launches": []}) }}'
          transport: net

  split:
    after: [nccl, all-gather]
    when: roster.suspected.net | default([]) | length >= 1
    uses: nccl.split
    with:
      run:
        max_bytes: ${{ inputs.max_bytes }}
        env: ${{ inputs.env }}
        image: ${{ inputs.nccl_image }}
        workload: ${{ inputs.workload }}
        slurm: ${{ inputs.slurm }}
