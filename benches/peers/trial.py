"""One client on one host, producing or consuming a record every 50 ms."""

import asyncio
import contextlib
import itertools
import json
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections import Counter
from time import monotonic

from clients import LOCAL, Role, command
from confluent_kafka import Producer  # type: ignore[import-not-found, unused-ignore]
from network import BOOTSTRAP, Host

TOPICS: dict[Role, str] = {"produce": "written", "consume": "ticks"}
PACE = 0.05


class Exited(Exception):
    """The client gave up."""


class NeverStarted(Exception):
    """The client failed before the fault, so the trial says nothing about its failover."""


async def tick() -> None:
    """Feeds every consumer with rising numbers, from outside the faults."""
    producer = Producer(
        {"bootstrap.servers": LOCAL, "enable.idempotence": True, "linger.ms": 0}
    )
    try:
        for number in itertools.count():
            producer.produce(TOPICS["consume"], str(number))
            producer.poll(0)
            await asyncio.sleep(PACE)
    finally:
        producer.flush(5)


class Trial:
    process: Process

    def __init__(self, host: Host, client: str, role: Role, limit: float) -> None:
        self.host, self.client, self.role, self.limit = host, client, role, limit
        self.delivered: list[str] = []
        self.errors = 0
        self.dropped = False

    async def launch(self) -> None:
        words = command(self.client, self.role, f"{BOOTSTRAP}:9092", TOPICS[self.role])
        self.process = await asyncio.create_subprocess_exec(
            *self.host.enter(), *words, stdin=PIPE, stdout=PIPE, stderr=DEVNULL
        )

    async def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()
        await self.process.wait()
        await self.host.stop()

    async def read(self) -> str:
        if not (self.process.stdout and (line := await self.process.stdout.readline())):
            raise Exited
        return line.decode().strip()

    async def write(self) -> str:
        """Sends records until one is acknowledged, as an application that retries would."""
        assert self.process.stdin
        while True:
            value = f"{self.host.number}-{len(self.delivered) + self.errors}"
            self.process.stdin.write(f"{value}\n".encode())
            if "offset" in json.loads(await self.read()):
                return value
            self.errors += 1
            await asyncio.sleep(PACE)

    async def step(self) -> float:
        """How long the next record takes."""
        start = monotonic()
        async with asyncio.timeout(self.limit):
            self.delivered.append(
                await (self.write() if self.role == "produce" else self.read())
            )
        return monotonic() - start

    async def flow(self, seconds: float) -> float:
        """Goes on for at least this long, and returns the longest wait for a record."""
        longest, end = await self.step(), monotonic() + seconds
        while monotonic() < end:
            if self.role == "produce":
                await asyncio.sleep(PACE)
            longest = max(longest, await self.step())
        return longest

    async def warm(self, *octets: int) -> None:
        self.host.publish(*octets)
        await self.launch()
        try:
            await self.flow(2)
        except (TimeoutError, Exited):
            raise NeverStarted from None

    def mishaps(self, stored: Counter[str]) -> Counter[str]:
        """`stored` is what the producers' topic holds in the end."""
        if self.role == "produce":
            copies = [stored[value] for value in self.delivered]
        else:
            seen = Counter(map(int, self.delivered))
            copies = [
                seen[number]
                for number in range(min(seen, default=0), max(seen, default=0))
            ]
        duplicated = sum(count > 1 for count in copies)
        return Counter(
            errors=self.errors,
            lost=copies.count(0),
            duplicated=duplicated,
            dropped=int(self.dropped),
        )
