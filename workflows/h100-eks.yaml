# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: h100-eks
description: Prove that H100 nodes on EKS all-reduce and all-gather over EFA.

inputs:
  # An absolute floor. The floor derived from the hardware applies on top of it.
  net_min: { type: number, threshold: true, default: 40, description: Lowest bus bandwidth of the all-reduce over EFA in GB/s }

steps:
  nodes:
    uses: cluster.nodes
    with: { accelerator: h100, service: eks, min: 2 }

  net:
    timeout: 30m
    steps:
      launch:
        uses: k8s.trainjob
        with:
          nodes: ${{ steps.nodes.outputs.selected }}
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

  # On two nodes an all-reduce does most of its work over NVLink, which hides a weak network.
  # An all-gather cannot.
  all-gather:
    after: net
    when: steps.net.status != "error" # what kept that job from running would stop this one too
    timeout: 30m
    steps:
      launch:
        uses: k8s.trainjob
        with:
          nodes: ${{ steps.nodes.outputs.selected }}
          collective: all_gather
          defer_verdict: true
      verify:
        after: launch # what did run is judged, even if a node had to be left out
        uses: nccl.verify
        with:
          job: '${{ steps.launch.outputs.job | default({"launches": []}) }}'
          transport: net
    outputs:
      suspects: >- # the nodes of a run that was slow, wrong or hung
        ${{ steps.launch.outputs.nodes
          if steps.verify.status in ["fail", "error"] or steps.launch.outputs.cut_short | default(false) else [] }}

  # One slow node slows the whole run. Runs on ever smaller parts find it, if there are three or more.
  split:
    after: [net, all-gather]
    when: >-
      steps.net.outputs.suspects | default([]) | length >= 3
      or steps["all-gather"].outputs.suspects | default([]) | length >= 3
    steps:
      switches:
        uses: fabric.switches
        with:
          nodes: &suspects >-
            ${{ (steps.net.outputs.suspects | default([]) + steps["all-gather"].outputs.suspects | default([])) | unique }}
      search:
        uses: nccl.split
        with:
          nodes: *suspects
          switches: ${{ steps.switches.outputs.leaves }}
          run: { workload: trainjob }
