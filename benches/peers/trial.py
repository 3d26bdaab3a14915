"""One client on one host, producing or consuming a record every 50 ms.

A record waits from when it is handed to a producer until the client prints its acknowledgement or,
for a consumer, the record itself.
"""

import asyncio
import contextlib
import functools
import itertools
import json
import random
import sys
from abc import ABC, abstractmethod
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections import Counter, deque
from time import monotonic
from typing import Any, NamedTuple

from broker import BOOTSTRAP, rebalances
from clients import LOCAL, PROXIED, Role, command, proxy
from confluent_kafka import Producer  # type: ignore[import-not-found, unused-ignore]
from network import Host
from pauses import TOTAL_RECORDS

WRITTEN, TICKS, LARGE_TICKS = TOPICS = "written", "ticks", "large-ticks"
PACE = 0.05
# Random, because some clients compress by default.
PADDING = " " + random.Random(1).randbytes(2000).hex()


class Exited(Exception):
    """The client gave up."""


class NeverStarted(Exception):
    """The client failed before the fault, so the trial says nothing about its failover."""


class Wait(NamedTuple):
    start: float
    end: float

    def length(self) -> float:
        return self.end - self.start


@functools.cache
def feeder() -> Any:
    return Producer(
        {"bootstrap.servers": LOCAL, "enable.idempotence": True, "linger.ms": 0}
    )


def feed(topic: str, number: int, padding: str) -> None:
    """Writes a record for consumers, from outside the faults."""
    feeder().produce(topic, f"{number} {monotonic()}{padding}")
    feeder().poll(0)


async def tick() -> None:
    try:
        for number in itertools.count():
            feed(TICKS, number, "")
            feed(LARGE_TICKS, number, PADDING)
            await asyncio.sleep(PACE)
    finally:
        feeder().flush(5)


class Trial(ABC):
    process: Process
    sidecar: Process | None = None
    rest = 0.0
    """The seconds between one record's end and the next one's start, where the trial sets them."""

    def __init__(self, host: Host, client: str, limit: float) -> None:
        self.host, self.client, self.limit = host, client, limit
        self.padding = ""
        self.dropped = False
        self.noted = Counter[str]()
        self.lines = asyncio.Queue[tuple[str, float]]()
        self.tasks: list[asyncio.Task[None]] = []

    @abstractmethod
    def command(self) -> list[str]: ...

    @abstractmethod
    async def record(self) -> Wait: ...

    @abstractmethod
    def copies(self, stored: Counter[str]) -> list[int]:
        """How often each record arrived."""

    async def launch(self) -> None:
        if self.client == "redial+sasl":
            await self.host.secure()
        if "+proxy" in self.client:
            self.sidecar = await asyncio.create_subprocess_exec(
                *self.host.enter(),
                *proxy(f"{BOOTSTRAP}:9092"),
                stdout=PIPE,
                stderr=DEVNULL,
            )
            assert self.sidecar.stdout
            await self.sidecar.stdout.readline()
        self.process = await asyncio.create_subprocess_exec(
            *self.host.enter(), *self.command(), stdin=PIPE, stdout=PIPE, stderr=DEVNULL
        )
        self.tasks.append(asyncio.create_task(self.listen()))

    async def stop(self) -> None:
        for process in filter(None, (self.process, self.sidecar)):
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        for task in self.tasks:
            task.cancel()
        await self.host.stop()

    async def listen(self) -> None:
        """Times lines as they come, since a scenario reads none while it sets up its fault."""
        assert self.process.stdout
        async for line in self.process.stdout:
            self.lines.put_nowait((line.decode(), monotonic()))
        self.lines.put_nowait(("", monotonic()))

    async def read(self) -> tuple[str, float]:
        line, time = await self.lines.get()
        if not line:
            raise Exited
        return line, time

    async def step(self) -> float:
        """How long the next record waits."""
        async with asyncio.timeout(self.limit):
            return (await self.record()).length()

    async def flow(self, seconds: float) -> float:
        """Goes on for at least this long, and returns the longest wait of a record."""
        longest, end = await self.step(), monotonic() + seconds
        while monotonic() < end:
            await asyncio.sleep(self.rest)
            longest = max(longest, await self.step())
        return longest

    async def total_wait(self) -> float:
        """The time in which any of the next records waits, so waits that overlap count once."""
        total = counted = 0.0
        async with asyncio.timeout(self.limit + TOTAL_RECORDS * PACE):
            for _ in range(TOTAL_RECORDS):
                wait = await self.record()
                total, counted = total + wait.end - max(wait.start, counted), wait.end
                await asyncio.sleep(self.rest)
        return total

    async def warm(self, *octets: int) -> None:
        self.host.publish(*octets)
        await self.launch()
        try:
            await self.flow(2)
        except (TimeoutError, Exited):
            raise NeverStarted from None

    async def watch(self) -> None:
        """Looks for harm that shows only after the scenario."""

    def mishaps(self, stored: Counter[str]) -> Counter[str]:
        """`stored` is what the producers' topic holds in the end."""
        copies = self.copies(stored)
        return self.noted + Counter(
            lost=copies.count(0),
            duplicated=sum(count > 1 for count in copies),
            dropped=int(self.dropped),
        )


class Producing(Trial):
    rest = PACE

    def __init__(self, host: Host, client: str, limit: float) -> None:
        super().__init__(host, client, limit)
        self.numbers = itertools.count()
        self.pending = deque[tuple[str, float]]()
        self.acknowledged: list[str] = []

    def command(self) -> list[str]:
        return command(self.client, "produce", f"{BOOTSTRAP}:9092", WRITTEN)

    def send(self) -> None:
        assert self.process.stdin
        value = f"{self.host.number}-{next(self.numbers)}{self.padding}"
        self.pending.append((value, monotonic()))
        self.process.stdin.write(f"{value}\n".encode())

    async def result(self) -> Wait | None:
        """The wait of the oldest record that was sent, unless it failed."""
        line, end = await self.read()
        value, start = self.pending.popleft()
        if "offset" not in json.loads(line):
            self.noted["errors"] += 1
            return None
        self.acknowledged.append(value)
        return Wait(start, end)

    async def record(self) -> Wait:
        """Sends records until one is acknowledged, as an application that retries would."""
        start = monotonic()
        while True:
            self.send()
            if wait := await self.result():
                return Wait(start, wait.end)
            await asyncio.sleep(PACE)

    def copies(self, stored: Counter[str]) -> list[int]:
        return [stored[value] for value in self.acknowledged]


class Streaming(Producing):
    """Sends a record every 5 ms, answered or not, so that five batches are in flight 20 ms into a fault."""

    rest, DENSITY = 0, 10

    async def launch(self) -> None:
        await super().launch()
        self.tasks.append(asyncio.create_task(self.stream()))

    async def stream(self) -> None:
        due = monotonic()
        while self.process.returncode is None:
            self.send()
            due += PACE / self.DENSITY
            await asyncio.sleep(due - monotonic())

    async def record(self) -> Wait:
        """The slowest of ten stands for them all, so that a total spans as long as any other client's."""
        waits: list[Wait] = []
        while len(waits) < self.DENSITY:
            if wait := await self.result():
                waits.append(wait)
        return max(waits, key=Wait.length)


class Consuming(Trial):
    def __init__(self, host: Host, client: str, limit: float) -> None:
        super().__init__(host, client, limit)
        self.seen = Counter[int]()

    def topic(self) -> str:
        return LARGE_TICKS if self.padding else TICKS

    def command(self) -> list[str]:
        return command(self.client, "consume", f"{BOOTSTRAP}:9092", self.topic())

    async def record(self) -> Wait:
        line, end = await self.read()
        number, start, *_ = line.split()
        self.seen[int(number)] += 1
        return Wait(float(start), end)

    def copies(self, stored: Counter[str]) -> list[int]:
        first, last = min(self.seen, default=0), max(self.seen, default=-1)
        return [self.seen[number] for number in range(first, last + 1)]


class Member(Consuming):
    """The only member of a group of its own."""

    def group(self) -> str:
        return f"group{self.host.number}"

    def command(self) -> list[str]:
        return [*super().command(), "-G", self.group()]

    async def warm(self, *octets: int) -> None:
        await super().warm(*octets)
        self.joins = rebalances(self.group())
        if not self.joins:
            sys.exit("error: the broker logged no join, so a rebalance would be missed")

    async def watch(self) -> None:
        """Outlasts the session timeout of 45 s, which is when lost heartbeats show."""
        try:
            # Reads what the fault held up.
            await self.flow(1)
            self.noted["paused-later"] += await self.flow(50) > 1
        finally:
            self.noted["rebalances"] = rebalances(self.group()) - self.joins


class Quiet(Consuming):
    """Has a topic of its own, with a record every 2 s. The fault comes as a fetch begins, and a record right after."""

    rest = 2

    def topic(self) -> str:
        return f"quiet{self.host.number}"

    def command(self) -> list[str]:
        # Its first record is written before it has found the end.
        return [word if word != "end" else "beginning" for word in super().command()]

    async def record(self) -> Wait:
        feed(self.topic(), len(self.seen), self.padding)
        return await super().record()


def kind(client: str, role: Role) -> type[Trial]:
    special: dict[str, type[Trial]] = {
        "redial+pipelined": Streaming,
        "redial+group": Member,
        "redial+group848": Member,
        "redial+quiet": Quiet,
    }
    if client in PROXIED and role == "consume":
        return Member
    return special.get(client, Producing if role == "produce" else Consuming)
