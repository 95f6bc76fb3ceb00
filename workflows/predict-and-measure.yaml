# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: predict-and-measure
description: Predict a ring all-reduce by simulating the fabric, run it, and check the one against the other.

inputs:
  switch_radix: { type: integer, default: 64, description: Ports of a switch }
  tapering: { type: number, default: 1, description: Nodes for each uplink of a leaf }
  routing: { type: string, default: adaptive, options: [adaptive, dmodk, updown], description: How switches route }
  config: { type: string, default: null, description: "A config of the fabric for flow sim, in place of the three above" }
  placement: { type: string, default: linear, description: "Where the nodes are: linear, spread, random, or a file of terminal numbers" }
  efficiency: { type: number, default: 0.92, description: The share of the simulated bandwidth that headers and NCCL leave }
  tolerance: { type: number, threshold: true, default: 0.1, description: How far the measurement may be from the prediction }
  accelerator: { type: string, default: "", description: "Only this family of GPUs, such as h100" }
  hardware: { type: string, default: "", description: "The nodes' type, if the cluster does not tell" }
  image: { type: string, default: "", description: "An image in place of the runtime's; on Slurm, a container" }
  slurm: { type: map, default: {}, description: "The `slurm` settings of nccl.run" }

steps:
  nodes:
    requires: # both are shares: 0.1 is 10%
      - inputs.efficiency > 0 and inputs.efficiency <= 1
      - inputs.tolerance > 0 and inputs.tolerance < 1
    uses: cluster.nodes
    with:
      accelerator: ${{ inputs.accelerator }}
      hardware: ${{ inputs.hardware }}
      min: 2

  # Rails are alike and independent, so one stands for all.
  predict:
    requires: steps.nodes.outputs.nics is not none and steps.nodes.outputs.nic_gbps is not none
    uses: sim.fattree
    with:
      config: ${{ inputs.config | default(none) }}
      fabric: >-
        ${{ {} if inputs.config is not none else {
          "terminals": steps.nodes.outputs.count,
          "switch_radix": inputs.switch_radix,
          "tapering": inputs.tapering,
          "routing": inputs.routing,
          "link_bandwidth": steps.nodes.outputs.nic_gbps / 8,
          "cn_bandwidth": steps.nodes.outputs.nic_gbps / 8,
          "packet_size": 4096,
          "chunk_size": 4096,
          "vc_size": 65536,
          "cn_vc_size": 65536,
          "router_delay": 130
        } }}
      traffic:
        pattern: ring-allreduce
        size: 8589934592
        ranks: ${{ steps.nodes.outputs.count }}
        placement: ${{ inputs.placement }}
        sample_steps: 16

  measure:
    needs: predict
    timeout: 30m
    steps:
      launch:
        uses: nccl.run
        with:
          nodes: ${{ steps.nodes.outputs.selected }}
          collective: all_reduce
          max_bytes: 8G
          env: { NCCL_ALGO: Ring }
          image: ${{ inputs.image }}
          slurm: ${{ inputs.slurm }}
          defer_verdict: true
      verify:
        uses: nccl.verify
        with:
          job: ${{ steps.launch.outputs.job }}
          transport: net
          expected_busbw: >-
            ${{ (steps.predict.outputs.collective.busbw / steps.predict.outputs.rails
              * steps.nodes.outputs.nics * inputs.efficiency) | round(2) }}
          tolerance: ${{ inputs.tolerance }}
    outputs:
      busbw: ${{ steps.verify.outputs.peak_busbw }}

outputs:
  predicted_busbw: >-
    ${{ (steps.predict.outputs.collective.busbw / steps.predict.outputs.rails
      * steps.nodes.outputs.nics * inputs.efficiency) | round(2) }}
  measured_busbw: ${{ steps.measure.outputs.busbw }}
