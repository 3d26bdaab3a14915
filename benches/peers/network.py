"""A private network around the broker, where each client gets its own host and DNS server.

The hub owns 10.64.0.0/10. Each host has a /24 of it to dial, in which the last octet sets what an
address does, and is itself in 10.128.0.0/10. Nothing routes outside these namespaces.
"""

import asyncio
import contextlib
import re
import sys
from asyncio import StreamReader, StreamWriter
from asyncio.subprocess import PIPE, Process
from typing import NamedTuple

from broker import ADVERTISED, SCRATCH, shell
from clients import LAB

BOOTSTRAP = "kafka.test"
MAX_HOSTS = 64 * 256
LIVE, REFUSED, BLACKHOLE, MUTE, CLOSER, PROXY, HTTP = 1, 20, 30, 40, 50, 60, 70
RULES = """
table ip lab {
    set dead {
        type ipv4_addr
    }
    set forgotten {
        type ipv4_addr . inet_service
    }
    chain inbound {
        type filter hook prerouting priority -300
        ip daddr @dead drop
        ip saddr . tcp sport @forgotten drop
        ip daddr & 255.192.0.255 { 10.64.0.30, 10.64.0.31, 10.64.0.32 } drop
        ip daddr & 255.192.0.255 == 10.64.0.20 meta l4proto tcp reject with tcp reset
    }
    chain outbound {
        type filter hook output priority -300
        ip saddr @dead drop
        ip daddr . tcp dport @forgotten drop
    }
    chain roles {
        type nat hook prerouting priority -100
        ip daddr & 255.192.0.255 == 10.64.0.40 tcp dport 9092 dnat to ip daddr : 9040
        ip daddr & 255.192.0.255 == 10.64.0.50 tcp dport 9092 dnat to ip daddr : 9050
        ip daddr & 255.192.0.255 == 10.64.0.60 tcp dport 9092 dnat to ip daddr : 9060
        ip daddr & 255.192.0.255 == 10.64.0.70 tcp dport 9092 dnat to ip daddr : 9070
    }
}
"""


async def execute(script: str) -> str:
    """Off the event loop, or one trial's set-up would count as another's pause."""
    return await asyncio.to_thread(shell, script)


class Flow(NamedTuple):
    segments: int
    port: int
    address: str


class Hub:
    """The broker's side: the packet filter, and the addresses that answer without being Kafka."""

    def __init__(self) -> None:
        self.hosts = 0
        self.frozen: dict[str, asyncio.Event] = {}
        self.accepted: list[StreamWriter] = []

    async def start(self) -> None:
        (SCRATCH / "rules").write_text(RULES)
        (SCRATCH / "resolv.conf").write_text("nameserver 127.0.0.53\n")
        shell("ip route add local 10.64.0.0/10 dev lo; nft -f rules", SCRATCH)
        for octet, handler in {
            MUTE: self.mute,
            CLOSER: self.closer,
            PROXY: self.proxy,
            HTTP: self.http,
        }.items():
            await asyncio.start_server(handler, "0.0.0.0", 9000 + octet)

    async def stop(self) -> None:
        """Ends the connections whose clients vanished with their hosts."""
        for address in list(self.frozen):
            self.thaw(address)
        for writer in self.accepted:
            writer.transport.abort()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=5)

    def freeze(self, address: str) -> None:
        self.frozen[address] = asyncio.Event()

    def thaw(self, address: str) -> None:
        self.frozen.pop(address).set()

    async def mute(self, reader: StreamReader, writer: StreamWriter) -> None:
        self.accepted.append(writer)
        with contextlib.closing(writer), contextlib.suppress(OSError):
            await reader.read()

    async def closer(self, _: StreamReader, writer: StreamWriter) -> None:
        writer.close()

    async def http(self, reader: StreamReader, writer: StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            await reader.read(1)
            writer.write(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n")

    async def proxy(self, reader: StreamReader, writer: StreamWriter) -> None:
        """A layer 4 proxy. While its address is frozen it acknowledges bytes and forwards none."""
        self.accepted.append(writer)
        address = writer.get_extra_info("sockname")[0]
        from_broker, to_broker = await asyncio.open_connection("127.0.0.1", 9092)

        async def pipe(source: StreamReader, sink: StreamWriter) -> None:
            with contextlib.closing(sink), contextlib.suppress(OSError):
                while data := await source.read(65536):
                    if thawed := self.frozen.get(address):
                        await thawed.wait()
                    sink.write(data)

        await asyncio.gather(pipe(reader, to_broker), pipe(from_broker, writer))


class Host:
    """A client's machine: the network and mount namespaces of its DNS server."""

    dns: Process

    def __init__(self, hub: Hub) -> None:
        self.hub, self.number = hub, hub.hosts
        hub.hosts += 1
        high, low = divmod(self.number, 256)
        self.dialled = f"10.{64 + high}.{low}"
        self.gateway, self.own = (f"10.{128 + high}.{low}.{octet}" for octet in (1, 2))
        self.zone = SCRATCH / f"zone{self.number}"

    async def start(self) -> None:
        self.set_zone("")
        server = [
            sys.executable,
            str(LAB / "nameserver.py"),
            str(self.zone),
            str(SCRATCH / "resolv.conf"),
        ]
        self.dns = await asyncio.create_subprocess_exec(
            "unshare", "--net", "--mount", *server, stdout=PIPE
        )
        if not (self.dns.stdout and await self.dns.stdout.readline()):
            sys.exit("error: a DNS server did not start")
        link, inside = f"host{self.number}", " ".join(self.enter())
        await execute(f"""
            ip link add name {link} up type veth peer name eth0 netns {self.dns.pid}
            ip address add {self.gateway}/24 dev {link}
            {inside} ip address add {self.own}/24 dev eth0
            {inside} ip link set eth0 up
            {inside} ip route add 10.64.0.0/10 via {self.gateway}
        """)

    async def stop(self) -> None:
        self.dns.kill()
        await self.dns.wait()

    def enter(self) -> list[str]:
        return ["nsenter", "--target", str(self.dns.pid), "--net", "--mount"]

    def ip(self, octet: int) -> str:
        return f"{self.dialled}.{octet}"

    def publish(self, *octets: int) -> None:
        self.set_zone(
            "".join(
                f"{name} {self.ip(octet)}\n"
                for name in (BOOTSTRAP, ADVERTISED)
                for octet in octets
            )
        )

    def set_zone(self, text: str) -> None:
        draft = self.zone.with_suffix(".new")
        draft.write_text(text)
        draft.rename(self.zone)

    async def flows(self) -> list[Flow]:
        """The open connections, the one that has sent most requests first."""
        listing = await execute(
            " ".join([*self.enter(), "ss -HOtni state established"])
        )
        found = re.findall(
            r":(\d+)\s+(?:\[::ffff:)?(10\.[\d.]+)]?:9092(?:.*data_segs_out:(\d+))?",
            listing,
        )
        return sorted(
            (
                Flow(int(segments or 0), int(port), peer)
                for port, peer, segments in found
            ),
            reverse=True,
        )

    async def black_hole(self, address: str) -> None:
        await execute(f"nft add element ip lab dead {{ {address} }}")

    async def forget_flows(self) -> None:
        flows = ", ".join(f"{self.own} . {flow.port}" for flow in await self.flows())
        await execute(f"nft add element ip lab forgotten {{ {flows} }}")

    async def reset_flows(self) -> None:
        await execute(f"ss --kill dst {self.own}")
