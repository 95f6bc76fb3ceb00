# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: nccl
description: Detect the platform, and prove that its GPU nodes reach the bandwidth of their hardware.

inputs:
  net_min: { type: number, threshold: true, default: 0, description: "The lowest bus bandwidth over the network in GB/s; the hardware's own floor applies too" }
  accelerator: { type: string, default: "", description: "Only this family of GPUs, such as h100" }
  hardware: { type: string, default: "", description: "The nodes' type, if the cluster does not tell" }
  split: { type: boolean, default: true, description: "If a job on three or more nodes fails, split them to find those at fault" }

include:
  - steps:
      nodes:
        uses: cluster.nodes
        with:
          accelerator: ${{ inputs.accelerator }}
          hardware: ${{ inputs.hardware }}
          min: 2
  # NVLink comes first, so that a node which lacks the driver flag still gets that test.
  - { file: parts/nccl-nvls.yaml, rename: &image { nccl_image: image } }
  - { file: parts/nccl-split-nvls.yaml, rename: *image, if: inputs.split }
  - parts/nvreg.yaml
  - steps:
      all-reduce:
        after: nvreg
        timeout: 30m
        steps:
          launch:
            uses: nccl.run
            with: &job
              leave_out: ${{ steps.nvreg.outputs.bad | default([]) }} # the report lists them as untested
              max_bytes: ${{ inputs.max_bytes }}
              env: ${{ inputs.env }}
              image: ${{ inputs.image }}
              workload: ${{ inputs.workload }}
              slurm: ${{ inputs.slurm }}
              defer_verdict: true
          verify: &verify
            after: launch # the jobs that did run are judged, even if another could not start
            uses: nccl.verify
            with:
              job: '${{ steps.launch.outputs.job | default({"launches": []}) }}'
              transport: net
              min_busbw: ${{ inputs.net_min }}
      # On few nodes an all-reduce does most of its work over NVLink, which hides a weak NIC.
      # An all-gather cannot do that.
      all-gather:
        after: [nvreg, all-reduce]
        timeout: 30m
        steps:
          launch:
            uses: nccl.run
            with: { <<: *job, collective: all_gather }
          verify: *verify
  - { file: parts/nccl-split.yaml, rename: *image, if: inputs.split }
