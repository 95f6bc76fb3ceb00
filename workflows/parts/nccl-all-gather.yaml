# On few nodes an all-reduce does most of its work over NVLink, which hides a weak network.
# An all-gather cannot do that.
flow: 1
description: "The groups net and all-gather: both NCCL tests of the network."

include: [parts/nccl-all-reduce.yaml]

steps:
  all-gather:
    after: net
    # What kept that job from running would stop this one too, unless some nodes got through.
    when: steps.net.status != "error" or roster.good | length > 0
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
