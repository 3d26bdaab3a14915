# From the project's root: docker build -f examples/proxy/Dockerfile -t redial .
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

# It has glibc and the usual root certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/redial /usr/local/bin/redial
ENTRYPOINT ["/usr/local/bin/redial"]
