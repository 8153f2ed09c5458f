# The image of a semel host. Build it from the repository's root:
#   docker build -f deploy/docker/Dockerfile -t semel .
FROM rust:1.95-bookworm AS build
COPY . /source
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/build \
    cargo install --locked --path /source --target-dir /build --root /installed

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl libssl3 tzdata zlib1g \
    && rm -r /var/lib/apt/lists \
    && useradd --uid 10001 --create-home semel \
    && install -d -o semel -g semel /semel /semel/plugins /var/cache/semel
COPY --from=build /installed/bin/semel /usr/local/bin/
USER 10001
# Mount your plugins folder in this folder, and semel.toml if you have one.
WORKDIR /semel
ENV SEMEL_CACHE=/var/cache/semel SEMEL_LISTEN=0.0.0.0:7363
EXPOSE 7363
HEALTHCHECK --start-period=1m CMD ["curl", "--fail", "--silent", "http://127.0.0.1:7363/healthz"]
ENTRYPOINT ["semel"]
CMD ["run"]
