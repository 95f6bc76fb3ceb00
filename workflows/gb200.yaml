# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: gb200
description: Prove that GB200 nodes on any service all-reduce over their fast network and over NVLink.

inputs:
  net_min: { type: number, threshold: true, default: 40, description: "The lowest bus bandwidth over the network in GB/s; the hardware's own floor applies too" }
  nvls_min: { type: number, default: 500 }
  hardware: { type: string, default: "", description: "The nodes' type, if the cluster does not tell" }

include:
  - steps:
      nodes:
        uses: cluster.nodes
        with: { accelerator: gb200, hardware: "${{ inputs.hardware }}", min: 2 }
  # NVLink comes first, so that a node which lacks the driver flag still gets that test.
  - { file: parts/nccl-nvls.yaml, with: { require_nvls: true } }
  - parts/nccl-split-nvls.yaml
  - parts/nvreg.yaml
  - steps:
      net:
        after: nvreg
        timeout: 30m
        steps:
          launch:
            uses: nccl.run
            with:
              leave_out: ${{ steps.nvreg.outputs.bad | default([]) }} # the report lists them as untested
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
  - parts/nccl-split.yaml
