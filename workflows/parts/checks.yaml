flow: 1
description: Run the site's own checks, and any other check folders that the input `checks` names.

inputs:
  checks: { type: list, threshold: true, default: [], description: "Check folders to run, such as [site.scratch]; an item may also be a map of `uses` and `with`" }

steps:
  checks:
    if: inputs.checks | length > 0
    uses: checks.run
    with:
      checks: ${{ inputs.checks }}
