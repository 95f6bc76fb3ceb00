reference: docker.io/rocm/roce-workload:ubuntu24_rocm-7.0.2_rccl-7.0.2_anp-v1.2.0_ainic-1.117.1-a-63
architectures: [amd64]
sources:
  - ROCm/network-operator at 3429a216, docker/roce-workload/Dockerfile
unconfirmed:
  - Which commit built this tag, and whether its perftest, an apt package, can use GPU memory.
  - No arm64 build was seen. Only nodes with AMD GPUs use it.
env:
  LD_PRELOAD: /root/rccl/build/release/librccl.so.1.0
programs:
  /usr/bin: [apt-get, awk, bash, cat, chmod, date, env, grep, hostname, install, mkdir, mktemp, rm, rmdir, sed, sh, sleep, tail, timeout, touch, tr, "true", ssh, ssh-keygen, ibv_devinfo, ibv_rc_pingpong, ib_write_bw, ib_read_bw, ib_send_bw]
  /usr/sbin: [sshd]
  /root/ompi/install/bin: [mpirun, orted]
