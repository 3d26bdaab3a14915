# The application shares the proxy's loopback, so no other container can reach the proxy.
services:
  redial:
    build: { context: ../.., dockerfile: examples/proxy/Dockerfile }
    command: [proxy, -F, /run/secrets/kafka, --listen, "127.0.0.1:19092"]
    secrets: [kafka]
    restart: unless-stopped
  app:
    image: your-application
    network_mode: service:redial
    environment:
      KAFKA_BOOTSTRAP_SERVERS: 127.0.0.1:19092

secrets:
  kafka:
    # The image's user, 65532, must be able to read it.
    file: client.properties
