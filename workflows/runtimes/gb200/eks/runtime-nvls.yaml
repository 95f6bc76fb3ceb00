# GB200 on EKS, over NVLink between nodes. The step adds the IMEX claim.
runtime: 1
image: nccl-efa
mpirun: /opt/amazon/openmpi/bin/mpirun
program: /opt/nccl-tests/build/{collective}_perf
mca:
  btl_tcp_if_include: null # the image excludes interfaces, and Open MPI refuses both
env:
  NCCL_NVLS_ENABLE: 1
  NCCL_NET_PLUGIN: none
  NCCL_IGNORE_DISABLED_P2P: 1
fabric:
  resources: []
