# A node without the flag would put a whole job on TCP, so it joins no job that comes after this.
flow: 1
description: "The step nvreg: the driver flag that GB200 needs on EKS and OKE. It reads the step nodes."

steps:
  nvreg:
    after: nodes
    when: steps.nodes.status == "pass" and "gb200" in steps.nodes.outputs.accelerators and steps.nodes.outputs.service in ["eks", "oke"]
    uses: gpu.nvreg
    with:
      accelerator: gb200
