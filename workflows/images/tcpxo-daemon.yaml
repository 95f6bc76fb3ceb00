reference: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.20
architectures: [amd64]
sources:
  - NVIDIA/aicr at bc05c6be, validators/performance/testdata/h100/gke/runtime.yaml, which runs it with these programs
unconfirmed:
  - The environment is unknown. No arm64 build was seen; only A3 Mega nodes, which are amd64, use it.
programs:
  /bin: [chmod, sh]
  /fts: [entrypoint_rxdm_container.sh]
