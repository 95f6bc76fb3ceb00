flow: 1
description: "The group net: an NCCL all-reduce over the network."

include: [parts/nccl-inputs.yaml]

inputs:
  net_min: { type: number, threshold: true, default: 0, description: "The lowest bus bandwidth over the network in GB/s; the hardware's own floor applies too" }

steps:
  net:
    timeout: 30m
    steps:
      launch:
        uses: nccl.run
        with:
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
          min_busbw: ${{ inputs.net_min }}
    outputs:
      smallest_job: ${{ steps.launch.outputs.job.launches | pluck("hosts") | min }} # in nodes
