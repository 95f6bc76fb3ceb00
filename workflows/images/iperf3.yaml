reference: docker.io/nicolaka/netshoot:v0.14
architectures: [amd64, arm64]
sources:
  - nicolaka/netshoot at v0.14 (3ee4cd3), Dockerfile, which builds on Alpine 3.22
  - .github/workflows/release-buildx.yml there, which pushes linux/amd64 and linux/arm64
env:
  HOSTNAME: netshoot
programs:
  /bin: [bash, cat, grep, mkdir, mktemp, rm, rmdir, sed, sh, sleep]
  /usr/bin: [iperf3, timeout]
