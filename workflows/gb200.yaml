# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: gb200
description: Prove that GB200 nodes on any service all-reduce over their fast network and over NVLink.

inputs:
  # These are absolute floors. The floor derived from the hardware applies on top of them.
  net_min: { type: number, threshold: true, default: 40, description: Lowest bus bandwidth over the network in GB/s }
  nvls_min: { type: number, threshold: true, default: 500, description: Lowest bus bandwidth over NVLink in GB/s }
  hardware: { type: string, default: "", description: "The nodes' type, if the cluster does not tell" }

pools:
  gpus: 1 # each leg takes every GPU, so they take turns

steps:
  nodes:
    uses: cluster.nodes
    with: { accelerator: gb200, hardware: "${{ inputs.hardware }}", min: 2 }

  # Only these two clouds need the driver's flag.
  nvreg:
    after: nodes
    when: steps.nodes.status == "pass" and steps.nodes.outputs.service in ["eks", "oke"]
    uses: gpu.nvreg
    with:
      nodes: ${{ steps.nodes.outputs.selected }}

  net:
    after: nvreg
    pool: gpus
    timeout: 30m
    steps:
      launch:
        uses: nccl.run
        with:
          nodes: ${{ steps.nodes.outputs.selected }}
          # One node without the flag would put the whole job on TCP. If nearly all lack it, the run shows what that costs.
          leave_out: ${{ steps.nvreg.outputs.bad if steps.nvreg.outputs.good | default([]) | length >= 2 else [] }}
          variant: net
          defer_verdict: true
      verify:
        after: launch # what did run is judged, even if a node had to be left out
        uses: nccl.verify
        with:
          job: '${{ steps.launch.outputs.job | default({"launches": []}) }}'
          transport: net
          min_busbw: ${{ inputs.net_min }}
    outputs:
      suspects: >- # the nodes of a run that was slow, wrong or hung
        ${{ steps.launch.outputs.nodes
          if steps.verify.status in ["fail", "error"] or steps.launch.outputs.cut_short | default(false) else [] }}

  nvls:
    pool: gpus
    timeout: 30m
    steps:
      launch:
        uses: nccl.run
        with:
          nodes: ${{ steps.nodes.outputs.selected }}
          variant: nvls
          defer_verdict: true
      verify:
        after: launch # what did run is judged, even if a node had to be left out
        uses: nccl.verify
        with:
          job: '${{ steps.launch.outputs.job | default({"launches": []}) }}'
          transport: nvls
          min_busbw: ${{ inputs.nvls_min }}
    outputs:
      suspects: >- # the nodes of a run that was slow, wrong or hung
        ${{ steps.launch.outputs.nodes
          if steps.verify.status in ["fail", "error"] or steps.launch.outputs.cut_short | default(false) else [] }}

  # One slow node slows the whole run. Runs on ever smaller parts find it, if there are three or more.
  split:
    after: net
    when: steps.net.outputs.suspects | default([]) | length >= 3
    pool: gpus
    steps:
      switches:
        uses: fabric.switches
        with:
          nodes: &suspects ${{ steps.net.outputs.suspects }}
      search:
        uses: nccl.split
        with:
          nodes: *suspects
          switches: ${{ steps.switches.outputs.leaves }}

  split-nvls:
    after: nvls
    when: steps.nvls.outputs.suspects | default([]) | length >= 3
    pool: gpus
    uses: nccl.split
    with:
      nodes: ${{ steps.nvls.outputs.suspects }}
      run: { variant: nvls }
