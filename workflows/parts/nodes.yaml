flow: 1
description: "The step nodes, which chooses the nodes that later steps test."

inputs:
  hardware: { type: string, default: "", description: "The nodes' type, if the cluster does not tell" }

steps:
  nodes:
    uses: cluster.nodes
    with:
      hardware: ${{ inputs.hardware }}
