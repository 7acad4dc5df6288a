FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs ./
COPY benches benches
COPY proto proto
COPY src src
COPY tests tests
RUN cargo build --release --locked --bin leasehold

FROM debian:trixie-slim
# bc, curl and jq are for price scripts. Akash's stock one starts jq some twenty times, and bookworm's jq 1.6 takes 50 ms to start.
RUN apt-get update && apt-get install --yes --no-install-recommends bc ca-certificates curl jq tini && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/leasehold /usr/local/bin/
USER 65532:65532
# tini reaps what a killed price script leaves behind. With -s it does so also where it is not process 1.
ENTRYPOINT ["tini", "-s", "--", "leasehold"]
CMD ["serve"]
