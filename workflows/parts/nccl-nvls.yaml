flow: 1
description: "The group nvls: an NCCL all-reduce over NVLink between nodes. It reads the step nodes."

include: [parts/nccl-inputs.yaml]

inputs:
  nvls_min: { type: number, threshold: true, default: 0, description: "The lowest bus bandwidth over NVLink between nodes in GB/s; the hardware's own floor applies too" }
  require_nvls: { type: boolean, default: false, description: "Do not skip the NVLink test on nodes that NVLink does not join, but report them as unsupported" }

steps:
  nvls:
    after: nodes
    when: inputs.require_nvls or (steps.nodes.status == "pass" and (steps.nodes.outputs.nvlink or inputs.nvls_min != 0))
    timeout: 30m
    steps:
      launch:
        uses: nccl.run
        with:
          variant: nvls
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
          transport: nvls
          min_busbw: ${{ inputs.nvls_min }}
