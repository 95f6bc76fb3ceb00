flow: 1
description: The inputs that all tests between two nodes share, with no steps.

inputs:
  pattern: { type: string, default: ring, options: [ring, pairwise, star, mesh], description: Which nodes are tested against which }
  server: { type: string, default: "", description: "The server of a star; giving it asks for a star" }
  clients: { type: list, default: [], description: "The clients of a star; giving them asks for a star" }
  gid_index: { type: integer, default: null, description: "On RoCE, the GID index; by default each NIC's own RoCE v2 GID" }
  tools_image: { type: string, default: "", description: "An image with the RDMA tools; on EFA the bandwidth test needs one built against libefa" }
