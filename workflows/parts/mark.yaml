flow: 1
description: "The steps roster and mark, which can take the bad nodes out of service."

include: [parts/roster.yaml]

inputs:
  mark: { type: string, default: none, options: [none, cordon, drain], description: "What to do with the bad nodes; needs --yes" }
  mark_max: { type: integer, default: null, description: The most nodes that flow may take out of service }
  mark_reason: { type: string, default: failed a check of flow, description: The reason that is stored on each node }

steps:
  mark:
    if: inputs.mark != "none"
    uses: cluster.cordon
    with:
      nodes: ${{ steps.roster.outputs.bad }}
      reason: ${{ inputs.mark_reason }}
      max: ${{ inputs.mark_max }}
      drain: ${{ inputs.mark == "drain" }}
