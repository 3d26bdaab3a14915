"""Counts what redial and the Java client, at their defaults, ask of a broker.

A producer and a group's consumer of each run side by side, both busy and idle. Each reaches the
broker through a relay of its own, which counts its connections, requests and bytes.
"""

import asyncio
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from itertools import product
from typing import Any

import report
from broker import Broker
from clients import PEERS, REDIAL, SCRATCH, require
from relay import Relay

CLIENTS = ["redial", "java"]
PARTITIONS = 6
LINE = b"x" * 100 + b"\n"
PER_SECOND = 1000
# Longer than the time between automatic commits, so that an idle consumer has made its first.
SETTLING_SECONDS = 6
MOST_OVER_JAVA = 1.1


class Case:
    def __init__(self, index: int, role: str, load: str, client: str) -> None:
        self.role, self.load, self.client = role, load, client
        self.name = f"{role}.{load}.{client}"
        self.produces = role == "produce"
        # Both consumers read what Java writes, so that they meet the same batches.
        self.topic = f"{load}.{client if self.produces else 'java'}"
        self.relay = Relay(9100 + index, 9200 + index)
        self.output = SCRATCH / self.name
        self.sent = 0

    def command(self) -> list[str]:
        servers = f"127.0.0.1:{self.relay.port}"
        group = [] if self.produces else ["-G", self.name]
        if self.client == "redial":
            return [REDIAL, self.role, "-b", servers, "-t", self.topic, *group]
        mode = "stream" if self.produces else "consume"
        return [*PEERS["java"], mode, servers, self.topic, *group]

    async def start(self) -> None:
        """Returns at the client's first Produce or Fetch."""
        await self.relay.listen()
        with self.output.open("wb") as output:
            self.process = await asyncio.create_subprocess_exec(
                *self.command(), stdin=subprocess.PIPE, stdout=output
            )
        if self.produces:
            self.send()
        await until(lambda: self.relay.requests_to_start, f"{self.name} did not start")

    def send(self) -> None:
        assert self.process.stdin
        self.process.stdin.write(LINE)
        self.sent += 1

    async def count(self, seconds: int) -> dict[str, Any]:
        relay = self.relay
        requests, sizes = relay.requests.copy(), relay.bytes.copy()
        await asyncio.sleep(seconds)

        def a_minute(counts: Counter[str]) -> dict[str, int]:
            return {key: round(n * 60 / seconds) for key, n in counts.most_common()}

        return {
            "role": self.role,
            "load": self.load,
            "client": self.client,
            "opened": relay.opened,
            "held": relay.held,
            "requests_to_start": relay.requests_to_start,
            "requests": a_minute(relay.requests - requests),
            "bytes": {"sent": 0, "received": 0} | a_minute(relay.bytes - sizes),
        }

    async def finish(self, broker: Broker, records: int) -> None:
        def has_all() -> bool:
            if self.produces:
                return broker.count(self.topic, PARTITIONS) == records
            return self.output.stat().st_size == records * len(LINE)

        await until(has_all, f"{self.name} did not move {records} records")
        if self.process.returncode is not None:
            sys.exit(f"error: {self.name} ended with status {self.process.returncode}")
        self.process.kill()
        await self.process.wait()


async def until(condition: Callable[[], object], failure: str) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"error: {failure}")
        await asyncio.sleep(0.01)


async def feed(producers: list[Case], seconds: int) -> None:
    start = time.monotonic()
    for record in range(seconds * PER_SECOND):
        await asyncio.sleep(start + record / PER_SECOND - time.monotonic())
        for producer in producers:
            producer.send()


async def run(broker: Broker, cases: list[Case], seconds: int) -> list[dict[str, Any]]:
    # One at a time, or a JVM's start would slow the broker during another client's.
    for case in cases:
        await case.start()
    producers = [case for case in cases if case.produces]
    await feed(producers, 1)
    busy = [case for case in producers if case.load == "busy"]
    feeding = asyncio.create_task(feed(busy, SETTLING_SECONDS + seconds))
    await asyncio.sleep(SETTLING_SECONDS)
    rows = await asyncio.gather(*(case.count(seconds) for case in cases))
    await feeding
    sent = {case.topic: case.sent for case in producers}
    for case in cases:
        # A consumer joined after its topic's first record, and began at the end.
        await case.finish(broker, sent[case.topic] - (not case.produces))
    await until(
        lambda: not any(case.relay.held for case in cases), "a connection stayed open"
    )
    return rows


def show(row: dict[str, Any]) -> None:
    requests = ", ".join(f"{n:,} {api}" for api, n in row["requests"].items())
    print(
        f"{row['role']:8}{row['load']:5}{row['client']:7}{row['opened']:2} opened{row['held']:2} held"
        f"   a minute:{row['bytes']['sent']:10,} B sent{row['bytes']['received']:10,} B received"
        f"   {requests or 'no requests'}"
    )


def misses(ours: dict[str, Any], java: dict[str, Any]) -> list[str]:
    pairs = {
        "connections": (ours["held"], java["held"]),
        "requests": (sum(ours["requests"].values()), sum(java["requests"].values())),
    }
    return [
        f"{ours['role']}, {ours['load']}: {own} {what}, and Java has {theirs}"
        for what, (own, theirs) in pairs.items()
        if own > MOST_OVER_JAVA * theirs
    ]


def main() -> None:
    parser = report.parser("cost", __doc__, runs=None)
    parser.add_argument(
        "--seconds",
        type=report.positive,
        default=60,
        help="how long to count; default: %(default)s",
    )
    options = parser.parse_args()
    require(CLIENTS)
    kinds = product(("produce", "consume"), ("busy", "idle"), CLIENTS)
    cases = [Case(index, *kind) for index, kind in enumerate(kinds)]
    broker = Broker([(case.relay.port, case.relay.broker_port) for case in cases])
    for topic in {case.topic for case in cases}:
        broker.create(topic, PARTITIONS)
    broker.warm()
    broker.warm_groups()
    rows = asyncio.run(run(broker, cases, options.seconds))
    for row in rows:
        show(row)
    pairs = zip(rows[::2], rows[1::2], strict=True)
    report.finish(options, rows, [miss for pair in pairs for miss in misses(*pair)])


if __name__ == "__main__":
    main()
