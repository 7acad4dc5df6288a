FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs ./
COPY benches benches
COPY proto proto
COPY src src
COPY tests tests
RUN cargo build --release --locked --bin leasehold

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/leasehold /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["leasehold"]
CMD ["serve"]
