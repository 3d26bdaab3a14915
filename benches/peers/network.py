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
from typing import Literal, NamedTuple

from broker import ADVERTISED, BOOTSTRAP, SASL_PORT, shell
from clients import LAB, SCRATCH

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
    set lossy {
        type ipv4_addr
    }
    set narrow {
        type ipv4_addr
    }
    set secured {
        type ipv4_addr
    }
    chain inbound {
        type filter hook prerouting priority -300
        ip daddr @dead drop
        ip saddr . tcp sport @forgotten drop
        ip daddr @lossy numgen random mod 100 < 20 drop
        ip daddr @narrow meta length > 1200 drop
        ip daddr & 255.192.0.255 { 10.64.0.30, 10.64.0.31, 10.64.0.32 } drop
        ip daddr & 255.192.0.255 == 10.64.0.20 meta l4proto tcp reject with tcp reset
    }
    chain outbound {
        type filter hook output priority -300
        ip saddr @dead drop
        ip daddr . tcp dport @forgotten drop
        ip saddr @narrow meta length > 1200 drop
    }
    chain roles {
        type nat hook prerouting priority -100
        ip daddr & 255.192.0.255 == 10.64.0.40 tcp dport 9092 dnat to ip daddr : 9040
        ip daddr & 255.192.0.255 == 10.64.0.50 tcp dport 9092 dnat to ip daddr : 9050
        ip daddr & 255.192.0.254 == 10.64.0.60 tcp dport 9092 dnat to ip daddr : 9060
        ip daddr & 255.192.0.255 == 10.64.0.70 tcp dport 9092 dnat to ip daddr : 9070
        ip saddr @secured tcp dport 9092 dnat to ip daddr : $sasl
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
        """By a proxy's address, or by a client's `address:port` for one flow."""
        self.delays: dict[str, float] = {}
        """The seconds that the proxy at an address adds to each request."""
        self.secured: set[str] = set()
        """The clients that are led to the SASL listener."""
        self.accepted: list[StreamWriter] = []

    async def start(self) -> None:
        (SCRATCH / "rules").write_text(f"define sasl = {SASL_PORT}{RULES}")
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
        """A layer 4 proxy. While it or a flow is frozen, it acknowledges bytes and forwards none."""
        self.accepted.append(writer)
        address = writer.get_extra_info("sockname")[0]
        client, port = writer.get_extra_info("peername")
        flow = f"{client}:{port}"
        from_broker, to_broker = await asyncio.open_connection(
            "127.0.0.1", SASL_PORT if client in self.secured else 9092
        )

        def forward_late(data: bytes) -> None:
            if not to_broker.is_closing():
                to_broker.write(data)

        async def pipe(source: StreamReader, sink: StreamWriter) -> None:
            with contextlib.closing(sink), contextlib.suppress(OSError):
                while data := await source.read(65536):
                    if thawed := self.frozen.get(address) or self.frozen.get(flow):
                        await thawed.wait()
                    if source is reader and (delay := self.delays.get(address)):
                        asyncio.get_running_loop().call_later(delay, forward_late, data)
                    else:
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

    async def busiest_address(self) -> str:
        return (await self.flows())[0].address

    async def secure(self) -> None:
        self.hub.secured.add(self.own)
        await execute(f"nft add element ip lab secured {{ {self.own} }}")

    async def spoil(
        self, address: str, fault: Literal["dead", "lossy", "narrow"]
    ) -> None:
        """Drops all its packets, a fifth of those to it, or those over 1,200 bytes."""
        await execute(f"nft add element ip lab {fault} {{ {address} }}")

    async def hang_flows(self) -> None:
        for flow in await self.flows():
            self.hub.freeze(f"{self.own}:{flow.port}")

    async def forget_flows(self) -> None:
        flows = ", ".join(f"{self.own} . {flow.port}" for flow in await self.flows())
        await execute(f"nft add element ip lab forgotten {{ {flows} }}")

    async def reset_flows(self) -> None:
        await execute(f"ss --kill dst {self.own}")
