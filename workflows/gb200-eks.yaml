# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: gb200-eks
description: Prove that GB200 nodes on EKS all-reduce over EFA and over NVLink.

# This playbook includes no parts, so that it shows every step of an NCCL test in one place.

# The floor that follows from the hardware applies as well as these.
inputs:
  net_min: { type: number, threshold: true, default: 40, description: Lowest bus bandwidth over EFA in GB/s }
  nvls_min: { type: number, threshold: true, default: 500, description: Lowest bus bandwidth over NVLink in GB/s }

pools:
  gpus: 1 # each leg takes every GPU, so they take turns

steps:
  nodes:
    uses: cluster.nodes
    with: { accelerator: gb200, service: eks, min: 2 }

  net:
    pool: gpus
    timeout: 30m
    steps:
      nvreg:
        uses: gpu.nvreg
      launch:
        after: nvreg # one node without the driver flag would put the whole job on TCP
        uses: k8s.trainjob
        with:
          leave_out: ${{ steps.nvreg.outputs.bad | default([]) }} # the report lists them as untested
          variant: net
          defer_verdict: true
      verify:
        after: launch # the jobs that did run are judged, even if another could not start
        uses: nccl.verify
        with:
          job: '${{ steps.launch.outputs.job | default({"launches": []}) }}'
          transport: net
          min_busbw: ${{ inputs.net_min }}

  nvls:
    pool: gpus
    timeout: 30m
    steps:
      domain:
        uses: k8s.compute_domain
      launch:
        uses: k8s.trainjob
        with:
          variant: nvls
          claim: ${{ steps.domain.outputs.claim_template }}
          defer_verdict: true
      verify:
        after: launch
        uses: nccl.verify
        with:
          job: '${{ steps.launch.outputs.job | default({"launches": []}) }}'
          transport: nvls
          min_busbw: ${{ inputs.nvls_min }}

  # One slow node slows a whole job. Jobs on fewer and fewer nodes find it, if there are three or more.
  split:
    after: net
    when: roster.suspected.net | default([]) | length >= 3
    pool: gpus
    steps:
      switches:
        uses: fabric.switches
      search:
        needs: switches
        uses: nccl.split
        with:
          run: { workload: trainjob }

  split-nvls:
    after: nvls
    when: roster.suspected.nvls | default([]) | length >= 3
    pool: gpus
    uses: nccl.split
    with:
      run: { variant: nvls, workload: trainjob }
