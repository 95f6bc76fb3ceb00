# An image with flow, for a CronJob or a CI job:  podman build -t flow .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path cli --root /built

FROM docker.io/library/debian:bookworm-slim
# ssh reaches a Slurm cluster; the certificates, an API server with a public one.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home flow
COPY --from=build /built/bin/flow /usr/local/bin/flow
RUN ln -s flow /usr/local/bin/kubectl-flow
USER 10001
WORKDIR /home/flow
ENTRYPOINT ["flow"]
