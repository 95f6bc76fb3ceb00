# GB200 on EKS, over EFA.
runtime: 1
image: nccl-efa
mpirun: /opt/amazon/openmpi/bin/mpirun
program: /opt/nccl-tests/build/{collective}_perf
mca:
  btl_tcp_if_include: null # the image excludes interfaces, and Open MPI refuses both
env:
  LD_LIBRARY_PATH: /opt/amazon/ofi-nccl/lib/aarch64-linux-gnu:/opt/amazon/efa/lib:/opt/amazon/openmpi/lib:/opt/nccl/build/lib:/usr/local/nvidia/lib
  FI_PROVIDER: efa
  FI_EFA_USE_DEVICE_RDMA: 1
  FI_EFA_FORK_SAFE: 1
  NCCL_IGNORE_DISABLED_P2P: 1
  NCCL_MNNVL_ENABLE: 0 # else NVLink would carry the traffic
  NCCL_NVLS_ENABLE: 0
fabric:
  resources:
    - { resource: vpc.amazonaws.com/efa }
