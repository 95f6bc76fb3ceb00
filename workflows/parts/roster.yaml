flow: 1
description: "The step roster, which lists the good, bad and unproven nodes so far."

include: [parts/nodes.yaml]

steps:
  roster:
    needs: nodes
    uses: fabric.roster
