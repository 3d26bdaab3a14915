# From the project's root: docker build -f examples/proxy/Dockerfile -t redial .
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
# The default features include OAuth and Amazon MSK's IAM.
RUN cargo build --release --locked

# It has glibc and the usual root certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/redial /usr/local/bin/redial
ENTRYPOINT ["/usr/local/bin/redial"]
