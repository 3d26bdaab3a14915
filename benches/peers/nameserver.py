"""nameserver.py ZONE RESOLV: mounts RESOLV as resolv.conf, and serves ZONE on loopback.

ZONE holds `name address` lines, which get a TTL of 5 s, or the word `silent` to drop every query.
"""

import os
import socket
import subprocess
import sys
from pathlib import Path

from dnslib import QTYPE, RCODE, RR, SOA, A, DNSRecord  # type: ignore[import-not-found, import-untyped, unused-ignore]


def answer(packet: bytes, zone: str) -> bytes:
    query = DNSRecord.parse(packet)
    name = str(query.q.qname).rstrip(".").lower()
    addresses = [
        address for owner, address in map(str.split, zone.splitlines()) if owner == name
    ]
    reply = query.reply()
    if not addresses:
        reply.header.rcode = RCODE.NXDOMAIN
    if query.q.qtype == QTYPE.A:
        for address in addresses:
            reply.add_answer(RR(query.q.qname, QTYPE.A, ttl=5, rdata=A(address)))
    if not reply.rr:
        reply.add_auth(
            RR(
                "test",
                QTYPE.SOA,
                ttl=30,
                rdata=SOA("ns.test", "admin.test", (1, 60, 60, 60, 30)),
            )
        )
    return bytes(reply.pack())


def main() -> None:
    if os.getppid() != 1 or "LAB_CACHE" not in os.environ:
        sys.exit(
            "error: this replaces resolv.conf, so only `run failover` may start it"
        )
    zone, resolv = map(Path, sys.argv[1:])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["mount", "--bind", resolv, "/etc/resolv.conf"], check=True)
    server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    server.bind(("127.0.0.53", 53))
    print("ready", flush=True)
    while True:
        packet, client = server.recvfrom(4096)
        if (text := zone.read_text()) != "silent":
            server.sendto(answer(packet, text), client)


if __name__ == "__main__":
    main()
