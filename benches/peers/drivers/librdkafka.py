"""The librdkafka driver, through its makers' Python binding."""

import json
import sys
from typing import Any

import confluent_kafka as kafka  # type: ignore[import-not-found, unused-ignore]

TIMEOUTS = [
    "socket.connection.setup.timeout.ms",
    "socket.timeout.ms",
    "api.version.request.timeout.ms",
]


def report(error: object, message: Any) -> None:
    print(
        json.dumps({"error": str(error)} if error else {"offset": message.offset()}),
        flush=True,
    )


def produce(config: dict[str, Any], topic: str) -> None:
    producer = kafka.Producer({"enable.idempotence": True, "linger.ms": 0} | config)
    for line in sys.stdin:
        producer.produce(topic, line.strip(), on_delivery=report)
        producer.flush()


def consume(config: dict[str, Any], topic: str) -> None:
    if "group.id" in config:
        consumer = kafka.Consumer(config)
        consumer.subscribe([topic])
    else:
        # The binding insists on a group id. The group is never joined.
        consumer = kafka.Consumer(
            config | {"group.id": "unused", "enable.auto.commit": False}
        )
        consumer.assign([kafka.TopicPartition(topic, 0, kafka.OFFSET_END)])
    while True:
        message = consumer.poll(1)
        if message is not None and not message.error():
            print((message.value() or b"").decode(), flush=True)


def transact(config: dict[str, Any], topic: str) -> None:
    producer = kafka.Producer(config | {"transactional.id": topic})
    producer.init_transactions()
    value = b"x" * 100
    for line in sys.stdin:
        transactions, records = map(int, line.split())
        for _ in range(transactions):
            producer.begin_transaction()
            for _ in range(records):
                producer.produce(topic, value)
            producer.commit_transaction()
        print("done", flush=True)


def main() -> None:
    role, servers, topic, *modes = sys.argv[1:]
    config: dict[str, Any] = {"bootstrap.servers": servers}
    if "-G" in modes:
        config["group.id"] = modes[-1]
    if "plain" in modes:
        config["enable.idempotence"] = False
    if "tuned" in modes:
        config |= dict.fromkeys(
            TIMEOUTS + (["request.timeout.ms"] if role == "produce" else []), 1000
        )
    {"produce": produce, "consume": consume, "transact": transact}[role](config, topic)


if __name__ == "__main__":
    main()
