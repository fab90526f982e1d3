# From the repository's root: docker build -f deploy/Dockerfile -t tailrace .

# Both must have apt, and be of the same release, since the program is linked to the C library.
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
# For librdkafka.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libssl-dev make pkg-config \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs ./
COPY benches benches
COPY proto proto
COPY scripts/oracle scripts/oracle
COPY src src
ARG CARGO_PROFILE=release
# Cargo goes by modification times, so it could take the cached build of another checkout for a build of this one.
RUN --mount=type=cache,id=tailrace-registry,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=tailrace-target,target=/src/target,sharing=locked \
    touch proto src/lib.rs src/main.rs build.rs \
    && cargo install --locked --path . --profile "${CARGO_PROFILE}" --features kafka --root /out

FROM ${RUNTIME_IMAGE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 7521 --user-group --no-create-home --home-dir /var/lib/tailrace --shell /usr/sbin/nologin tailrace \
    && install -d -o tailrace -g tailrace -m 0700 /var/lib/tailrace
COPY --from=build /out/bin/tailrace /usr/local/bin/tailrace
COPY LICENSE NOTICE /usr/share/doc/tailrace/
COPY --chmod=0644 deploy/tailrace.toml /etc/tailrace.toml
LABEL org.opencontainers.image.title="Tailrace" org.opencontainers.image.licenses="Apache-2.0"
# Not a variable for each setting, since variables would override a mounted file.
ENV TAILRACE_CONFIG=/etc/tailrace.toml
# A number, so that Kubernetes can tell that it is not root.
USER 7521:7521
VOLUME /var/lib/tailrace
EXPOSE 7521 7522
# A standby is healthy too. With TLS, set TAILRACE_ENDPOINT to a name in the certificate, and TAILRACE_CA_CERT.
HEALTHCHECK --interval=10s --timeout=6s --start-period=30s CMD ["tailrace", "health", "--live"]
ENTRYPOINT ["tailrace"]
CMD ["serve"]
