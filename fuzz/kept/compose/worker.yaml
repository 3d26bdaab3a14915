x-common: &common
  CONNECT_BOOTSTRAP_SERVERS: "${BROKERS:-kafka:9092}"
services:
  connect:
    image: 'connect:${TAG?}'
    ports: !override ["8083:8083"]
    command: !reset null
    environment:
      <<: [*common, {A: b}]
      CONNECT_SASL_JAAS_CONFIG: >-
        PlainLoginModule required
        username="$$u";
