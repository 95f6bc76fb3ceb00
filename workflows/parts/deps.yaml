flow: 1
description: "The step deps: device plugins, operators, CRDs and permissions."

inputs:
  preset: { type: string, default: "", description: "A list of CRDs and operators from presets/, such as rhaii" }
  crds: { type: list, default: [], description: "CRDs that must exist: names, or {name, min_api_version, min_release_version}" }
  operators: { type: map, default: {}, description: "Operators that must be ready, each with a list of its namespaces" }

steps:
  deps:
    uses: cluster.deps
    timeout: 5m
    with:
      preset: ${{ inputs.preset }}
      crds: ${{ inputs.crds }}
      operators: ${{ inputs.operators }}
