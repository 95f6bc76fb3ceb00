# How `cluster.nodes` recognises GPUs and services.

# The values of nvidia.com/gpu.product in each family. A last `*` matches any ending; all else is
# exact, because B200 is inside GB200, and L4 inside L40.
accelerators:
  gb300: [NVIDIA-GB300]
  gb200: [NVIDIA-GB200]
  b300: [NVIDIA-B300, NVIDIA-B300-*]
  b200: [NVIDIA-B200]
  h200: [NVIDIA-H200, NVIDIA-H200-*]
  h100: [NVIDIA-H100, NVIDIA-H100-*]
  a100: [NVIDIA-A100, NVIDIA-A100-*, NVIDIA-Tesla-A100, A100-*]
  l40: [NVIDIA-L40, NVIDIA-L40S]
  l4: [NVIDIA-L4]
  rtx-pro-6000: [NVIDIA-RTX-PRO-6000, NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition]
  mi300x: [AMD-Instinct-MI300X, AMD-Instinct-MI300X-*]

# GPUs of none of those families. A node whose product is in neither list goes by its instance type.
other_products: [Tesla-*, Quadro-*, NVIDIA-A2, NVIDIA-A10, NVIDIA-A10G, NVIDIA-A16, NVIDIA-A30, NVIDIA-A40, NVIDIA-RTX-*, NVIDIA-GeForce-*]

# The first that a node shows wins: OpenShift also runs on the clouds below it.
services:
  openshift: { labels: [node.openshift.io/os_id] }
  coreweave: { labels: [coreweave] }
  eks: { labels: [eks.amazonaws.com/], providers: ["aws://"] }
  gke: { labels: [cloud.google.com/gke-], providers: ["gce://"] }
  aks: { labels: [kubernetes.azure.com/cluster], providers: ["azure://"] }
  oke: { labels: [oke.oraclecloud.com/], providers: [ocid1.instance., "oci://"] }
