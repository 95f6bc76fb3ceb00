# yaml-language-server: $schema=../../schemas/test.json
test: 1
scenarios:
  healthy:
    cluster: gb200-pair
    inputs: { tools_image: "registry.example/perftest-efa:1" }
    status: pass
    findings: []
  NCCL goes on without the bad node:
    cluster: h100-leaves
    faults: [{ kind: slow_nic, node: h100-4, device: mlx5_3, factor: 0.5 }]
    status: fail
    findings: [{ node: h100-4, device: mlx5_3 }]
    steps: { rdma: fail, nccl/verify: pass }
