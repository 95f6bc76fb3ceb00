flow: 1
description: The inputs of gpu.check, with no steps.

# Where the default is null, the step's own applies. `flow schema gpu` shows it.
inputs:
  gpus: { type: integer, threshold: true, default: 0, description: "GPUs on a node; 0 takes the number from its type, or else from similar nodes" }
  nvlinks: { type: integer, threshold: true, default: 0, description: "NVLinks on a GPU; 0 takes the number from its type, or else from similar GPUs" }
  min_driver: { type: string, threshold: true, default: null, description: The oldest NVIDIA driver that passes }
  min_amd_driver: { type: string, threshold: true, default: null, description: The oldest amdgpu driver that passes }
  xid_window: { type: string, default: null, description: How long a fault in the kernel log counts as recent }
  limits: { type: map, threshold: true, default: {}, description: "The `limits` of gpu.check, such as {pcie_width: 8}" }
  skip: { type: list, default: [], description: "Checks of gpu.check to leave out, such as [xid]" }
  image: { type: string, default: "", description: An image with a shell in place of the probe image }
  smi_image: { type: string, default: "", description: "An image to run nvidia-smi or amd-smi in, where the host cannot" }
