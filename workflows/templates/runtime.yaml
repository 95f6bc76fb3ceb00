# How nccl-tests is started on Kubernetes. This file holds only what differs from the shipped
# runtimes/base.yaml: maps are merged, and `null` removes a key. As it is, it changes nothing.
# `flow schema runtime` describes every key.
runtime: 1

# An image with Open MPI and nccl-tests, and where they are in it:
# image: registry.example.com/nccl-tests:1.0
# mpirun: /usr/local/mpi/bin/mpirun
# program: /usr/local/bin/{collective}_perf_mpi

# More environment for the ranks:
# env:
#   NCCL_IB_HCA: mlx5

# The resource that gives a pod the fast network:
# fabric:
#   resources:
#     - { resource: rdma/ib, count: 1 }
