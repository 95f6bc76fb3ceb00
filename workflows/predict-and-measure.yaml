# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: predict-and-measure
description: Predict a ring all-reduce by simulating the fabric, run it, and check the one against the other.

inputs:
  switch_radix: { type: integer, default: null, description: "Ports of a switch, where the cabling does not show the spines; 64 by default" }
  tapering: { type: number, default: null, description: "NICs for each uplink of a leaf, where the cabling does not show the uplinks; 1 by default" }
  routing: { type: string, default: adaptive, options: [adaptive, ecmp, dmodk, updown], description: How switches route }
  config: { type: string, default: null, description: "A config of the fabric for flow sim, in place of the real cabling and the three above" }
  placement: { type: string, default: linear, description: "linear puts ranks where they really run; or spread, random, or a file of nodes" }
  switches: { type: string, default: "", description: "A file of the real cabling: a list of leaves, ibnetdiscover's output or topology.conf" }
  switch_label: { type: string, default: "", description: "The node label that names a node's leaf switch" }
  discover: { type: boolean, default: true, description: "Check the NICs to find each one's leaf, on InfiniBand with ibnetdiscover" }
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

  # A cable is placed by the NIC that it is plugged into, and this step finds the NICs.
  nics:
    if: inputs.config is none and (inputs.discover or inputs.switches != "")
    after: nodes
    when: steps.nodes.outputs.network | default("") in ["ib", "roce"]
    uses: rdma.check

  switches:
    needs: nodes
    after: nics
    if: inputs.config is none
    uses: fabric.switches
    with:
      file: ${{ inputs.switches }}
      label: ${{ inputs.switch_label }}
      discover: ${{ inputs.discover }}

  predict:
    after: switches
    requires: steps.nodes.outputs.nics is not none and steps.nodes.outputs.nic_gbps is not none
    uses: sim.fattree
    with:
      config: ${{ inputs.config | default(none) }}
      hardware: ${{ steps.nodes.outputs.hardware if inputs.config is none else none }}
      nodes: ${{ steps.nodes.outputs.count if inputs.config is none else none }}
      leaves: ${{ steps.switches.outputs.leaves | default(none) }}
      trunks: ${{ steps.switches.outputs.trunks | default([]) }}
      mode: ${{ "fluid" if inputs.config is none else "packet" }}
      # The job below runs over the NICs, also where NVLink joins the nodes.
      fabric: >-
        ${{ {} if inputs.config is not none else {
          "switch_radix": inputs.switch_radix,
          "tapering": inputs.tapering,
          "routing": inputs.routing,
          "efficiency": inputs.efficiency,
          "nvlink_nodes": 1
        } }}
      traffic:
        pattern: ring-allreduce
        size: 8589934592
        ranks: ${{ none if inputs.config is none else steps.nodes.outputs.count }}
        hosts: ${{ steps.nodes.outputs.names if inputs.config is none and inputs.placement == "linear" else none }}
        placement: ${{ none if inputs.placement == "linear" else inputs.placement }}
        sample_steps: ${{ none if inputs.config is none else 16 }}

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
          # A config describes one NIC of each node, and that rail stands for all.
          expected_busbw: >-
            ${{ (steps.predict.outputs.collective.busbw * (1 if inputs.config is none
              else steps.nodes.outputs.nics * inputs.efficiency / steps.predict.outputs.rails)) | round(2) }}
          tolerance: ${{ inputs.tolerance }}
    outputs:
      busbw: ${{ steps.verify.outputs.peak_busbw }}

outputs:
  predicted_busbw: >-
    ${{ (steps.predict.outputs.collective.busbw * (1 if inputs.config is none
      else steps.nodes.outputs.nics * inputs.efficiency / steps.predict.outputs.rails)) | round(2) }}
  measured_busbw: ${{ steps.measure.outputs.busbw }}
