# yaml-language-server: $schema=../schemas/workflow.json
flow: 1
name: nccl
description: Detect the platform, and prove that its GPU nodes reach the bandwidth of their hardware.

inputs:
  # These are absolute floors. The floor derived from the hardware applies on top of them.
  net_min: { type: number, threshold: true, default: 0, description: Lowest bus bandwidth over the network in GB/s }
  nvls_min: { type: number, threshold: true, default: 0, description: Lowest bus bandwidth over NVLink between nodes in GB/s }
  accelerator: { type: string, default: "", description: "Only this family of GPUs, such as h100" }
  hardware: { type: string, default: "", description: "The nodes' type, if the cluster does not tell" }
  max_bytes: { type: string, default: 16G, description: The largest message }
  env: { type: map, default: {}, description: More environment for the ranks }
  image: { type: string, default: "", description: "An image in place of the runtime's; on Slurm, a container" }
  workload: { type: string, default: auto, options: [auto, trainjob, job], description: What carries a job on Kubernetes }
  slurm: { type: map, default: {}, description: "The `slurm` settings of nccl.run" }
  split: { type: boolean, default: true, description: "If a run over three or more nodes fails, split them to find those at fault" }

pools:
  gpus: 1 # each leg takes every GPU, so they take turns

steps:
  nodes:
    uses: cluster.nodes
    with:
      accelerator: ${{ inputs.accelerator }}
      hardware: ${{ inputs.hardware }}
      min: 2

  # Only GB200 on these two clouds needs the driver's flag.
  nvreg:
    after: nodes
    when: steps.nodes.status == "pass" and "gb200" in steps.nodes.outputs.accelerators and steps.nodes.outputs.service in ["eks", "oke"]
    uses: gpu.nvreg
    with:
      accelerator: gb200
      nodes: ${{ steps.nodes.outputs.selected }}

  all-reduce:
    after: nvreg
    pool: gpus
    timeout: 30m
    steps:
      launch:
        uses: nccl.run
        with:
          nodes: ${{ steps.nodes.outputs.selected }}
          # One node without the flag would put the whole job on TCP. If nearly all lack it, the run shows what that costs.
          leave_out: &unflagged ${{ steps.nvreg.outputs.bad if steps.nvreg.outputs.good | default([]) | length >= 2 else [] }}
          max_bytes: ${{ inputs.max_bytes }}
          env: ${{ inputs.env }}
          image: ${{ inputs.image }}
          workload: ${{ inputs.workload }}
          slurm: ${{ inputs.slurm }}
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

  # On few nodes an all-reduce does most of its work over NVLink, which hides a weak NIC.
  # An all-gather cannot.
  all-gather:
    after: nvreg
    pool: gpus
    timeout: 30m
    steps:
      launch:
        uses: nccl.run
        with:
          nodes: ${{ steps.nodes.outputs.selected }}
          leave_out: *unflagged
          collective: all_gather
          max_bytes: ${{ inputs.max_bytes }}
          env: ${{ inputs.env }}
          image: ${{ inputs.image }}
          workload: ${{ inputs.workload }}
          slurm: ${{ inputs.slurm }}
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
    after: nodes
    when: steps.nodes.status == "pass" and (steps.nodes.outputs.nvlink or inputs.nvls_min != 0)
    pool: gpus
    timeout: 30m
    steps:
      launch:
        uses: nccl.run
        with:
          nodes: ${{ steps.nodes.outputs.selected }}
          variant: nvls
          max_bytes: ${{ inputs.max_bytes }}
          env: ${{ inputs.env }}
          image: ${{ inputs.image }}
          workload: ${{ inputs.workload }}
          slurm: ${{ inputs.slurm }}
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
    after: [all-reduce, all-gather]
    when: >-
      inputs.split and (steps["all-reduce"].outputs.suspects | default([]) | length >= 3
      or steps["all-gather"].outputs.suspects | default([]) | length >= 3)
    pool: gpus
    steps:
      switches:
        uses: fabric.switches
        with:
          nodes: &suspects >-
            ${{ (steps["all-reduce"].outputs.suspects | default([]) + steps["all-gather"].outputs.suspects | default([])) | unique }}
      search:
        uses: nccl.split
        with:
          nodes: *suspects
          switches: ${{ steps.switches.outputs.leaves }}
          run:
            max_bytes: ${{ inputs.max_bytes }}
            env: ${{ inputs.env }}
            image: ${{ inputs.image }}
            workload: ${{ inputs.workload }}
            slurm: ${{ inputs.slurm }}

  split-nvls:
    after: nvls
    when: inputs.split and steps.nvls.outputs.suspects | default([]) | length >= 3
    pool: gpus
    uses: nccl.split
    with:
      nodes: ${{ steps.nvls.outputs.suspects }}
      run:
        variant: nvls
        max_bytes: ${{ inputs.max_bytes }}
        env: ${{ inputs.env }}
        image: ${{ inputs.image }}
        workload: ${{ inputs.workload }}
        slurm: ${{ inputs.slurm }}
