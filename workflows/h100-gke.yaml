# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: h100-gke
description: Prove that H100 nodes on GKE all-reduce over TCPXO.

inputs:
  # An absolute floor. The floor derived from the hardware applies on top of it.
  net_min: { type: number, threshold: true, default: 40, description: Lowest bus bandwidth over TCPXO in GB/s }

steps:
  nodes:
    uses: cluster.nodes
    with: { accelerator: h100, service: gke, min: 2 }

  net:
    timeout: 30m
    steps:
      launch:
        uses: nccl.run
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

  # One slow node slows the whole run. Runs on ever smaller parts find it, if there are three or more.
  split:
    after: net
    when: steps.net.outputs.suspects | default([]) | length >= 3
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
