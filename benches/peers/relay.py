"""A TCP relay that counts what one client and its broker exchange."""

import asyncio
import contextlib
from collections import Counter

APIS = {
    0: "Produce",
    1: "Fetch",
    2: "ListOffsets",
    3: "Metadata",
    8: "OffsetCommit",
    9: "OffsetFetch",
    10: "FindCoordinator",
    11: "JoinGroup",
    12: "Heartbeat",
    14: "SyncGroup",
    18: "ApiVersions",
    22: "InitProducerId",
    23: "OffsetForLeaderEpoch",
    68: "ConsumerGroupHeartbeat",
    71: "GetTelemetrySubscriptions",
}


class Relay:
    def __init__(self, port: int, broker_port: int) -> None:
        self.port, self.broker_port = port, broker_port
        self.opened = self.held = 0
        self.requests: Counter[str] = Counter()
        self.requests_to_start: dict[str, int] = {}
        self.bytes: Counter[str] = Counter()

    async def listen(self) -> None:
        await asyncio.start_server(self.serve, "127.0.0.1", self.port)

    async def serve(
        self, requests: asyncio.StreamReader, client: asyncio.StreamWriter
    ) -> None:
        self.opened += 1
        self.held += 1
        replies, broker = await asyncio.open_connection("127.0.0.1", self.broker_port)
        await asyncio.gather(
            self.forward(requests, broker, "sent"),
            self.forward(replies, client, "received"),
        )
        self.held -= 1

    async def forward(
        self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, direction: str
    ) -> None:
        with contextlib.closing(sink), contextlib.suppress(EOFError, ConnectionError):
            while True:
                size = await source.readexactly(4)
                frame = size + await source.readexactly(int.from_bytes(size))
                sink.write(frame)
                self.bytes[direction] += len(frame)
                if direction == "sent":
                    self.count_request(int.from_bytes(frame[4:6]))
                await sink.drain()

    def count_request(self, key: int) -> None:
        api = APIS.get(key, f"API {key}")
        self.requests[api] += 1
        if api in ("Produce", "Fetch") and not self.requests_to_start:
            self.requests_to_start = dict(self.requests)
