# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: fattree-plan
description: Compare tapering and routing choices for a fat tree of a given size, by simulation.

inputs:
  nodes: { type: integer, default: 512, description: "Nodes to connect; the tree is rounded up to whole leaves or pods" }
  switch_radix: { type: integer, default: 64, description: Ports of a switch }
  link_gbps: { type: number, default: 400, description: Speed of a link in Gb/s }
  taperings: { type: list, default: [1, 3], description: "Terminals for each uplink of a leaf" }
  routings: { type: list, default: [adaptive, dmodk], description: "Routing rules to compare: adaptive, ecmp, dmodk or updown" }
  traffic: { type: string, default: permutation, options: [uniform, bisection, permutation], description: Who sends to whom }
  load: { type: number, default: 0.8, description: "What each node offers, as a share of its link" }
  min_load: { type: number, default: 0.25, description: A choice that delivers less warns; the run fails if they all do }
  end_ns: { type: number, default: 200000, description: Simulated time of each run }

pools:
  cores: 1 # one simulation uses them all

steps:
  compare:
    for_each:
      tapering: ${{ inputs.taperings }}
      routing: ${{ inputs.routings }}
    steps:
      simulate:
        uses: sim.fattree
        pool: cores
        tolerate: fail
        with:
          fabric:
            terminals: ${{ inputs.nodes }}
            switch_radix: ${{ inputs.switch_radix }}
            tapering: ${{ item.tapering }}
            routing: ${{ item.routing }}
            link_bandwidth: ${{ inputs.link_gbps / 8 }}
            cn_bandwidth: ${{ inputs.link_gbps / 8 }}
            packet_size: 4096
            chunk_size: 4096
            vc_size: 65536
            cn_vc_size: 65536
            router_delay: 130
          traffic:
            pattern: ${{ inputs.traffic }}
            payload: 4096
            load: ${{ inputs.load }}
            end_ns: ${{ inputs.end_ns }}
        expect:
          - name: tapering ${{ item.tapering }}, ${{ item.routing }}, ${{ outputs.switches | sum }} switches
            value: ${{ outputs.delivered_load | round(3) }}
            at_least: ${{ inputs.min_load }}
            unit: of link rate
    outputs:
      tapering: ${{ item.tapering }}
      routing: ${{ item.routing }}
      terminals: ${{ steps.simulate.outputs.terminals }}
      switches: ${{ steps.simulate.outputs.switches | sum }}
      delivered_load: ${{ steps.simulate.outputs.delivered_load }}
      mean_latency_ns: ${{ steps.simulate.outputs.mean_latency_ns }}
      p99_latency_ns: ${{ steps.simulate.outputs.p99_latency_ns }}

  best:
    expect:
      - name: the best choice
        value: ${{ steps.compare.outputs | map(attribute="delivered_load") | max | round(3) }}
        at_least: ${{ inputs.min_load }}
        unit: of link rate

outputs:
  choices: ${{ steps.compare.outputs }}
