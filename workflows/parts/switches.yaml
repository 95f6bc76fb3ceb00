flow: 1
description: "The step switches, which finds each NIC's leaf switch so that later steps can name it."

inputs:
  switches: { type: string, default: "", description: "A file that names the switches: a list of leaves, ibnetdiscover's output or topology.conf" }
  switch_label: { type: string, default: "", description: "The node label that names a node's leaf switch" }
  discover: { type: boolean, default: null, description: "On InfiniBand, ask ibnetdiscover for the switches" }
  tools_image: { type: string, default: "", description: "An image with the RDMA tools; on EFA the bandwidth test needs one built against libefa" }

steps:
  switches:
    uses: fabric.switches
    with:
      file: ${{ inputs.switches }}
      label: ${{ inputs.switch_label }}
      discover: ${{ inputs.discover }}
      image: ${{ inputs.tools_image }}
