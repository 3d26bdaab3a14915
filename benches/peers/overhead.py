"""What the proxy costs, beside a direct connection and HAProxy in TCP mode, which reads no Kafka.

kcat writes 300 MB and reads it back. Then one record at a time is timed, and 1,000 clients connect.
"""

import filecmp
import os
import random
import socket
import struct
import subprocess
import time
from pathlib import Path
from statistics import median

import report
from broker import BEHIND_HAPROXY, HAPROXY, Broker, shell
from clients import LOCAL, SCRATCH, SIDECAR, command, proxy, require
from latency import TIMED_TURNS, TURN, WARMING_TURNS, round_trip
from workloads import RECEIVED, SENT, Workload

ROUTES = {"direct": LOCAL, "haproxy": HAPROXY, "redial": SIDECAR}
HAPROXY_SETTINGS = f"""
defaults
    mode tcp
    timeout connect 5s
    timeout client 60s
    timeout server 60s
listen kafka
    bind {HAPROXY}
    server broker {BEHIND_HAPROXY}
"""
READ_AHEAD = "-X fetch.wait.max.ms=10 -X queued.max.messages.kbytes=1000000 -X queued.min.messages=1000000"
CLIENTS = 1000
MOST_OVER_HAPROXY = {"wall_s": 1.1, "cpu_s": 1.25}
MOST_MB = 48


def cpu_seconds(pid: int | None) -> float:
    if not pid:
        return 0
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int | None, field: str) -> float:
    if not pid:
        return 0
    status = Path(f"/proc/{pid}/status").read_text()
    return round(int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6, 1)


def copy(broker: Broker, servers: str, pid: int | None, topic: str) -> dict[str, float]:
    broker.create(topic)
    start, before = time.monotonic(), cpu_seconds(pid)
    kcat = f"timeout 300 kcat -b {servers} -t {topic}"
    shell(f"{kcat} -P -X enable.idempotence=true <{SENT}")
    shell(f"{kcat} -C -eq {READ_AHEAD} >{RECEIVED}")
    sample = {"wall_s": time.monotonic() - start, "cpu_s": cpu_seconds(pid) - before}
    filecmp.clear_cache()
    if not filecmp.cmp(SENT, RECEIVED, shallow=False):
        raise SystemExit(f"error: {topic} read back something else than was written")
    broker.delete(topic)
    return sample


def latencies() -> dict[str, float]:
    """The median microseconds of a record. The routes take turns, as in latency.py."""
    drivers = {
        route: subprocess.Popen(
            command("franz", "produce", servers, "latency"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for route, servers in ROUTES.items()
    }
    times: dict[str, list[float]] = {route: [] for route in ROUTES}
    order = random.Random(1)
    for _ in range(WARMING_TURNS + TIMED_TURNS):
        for route in order.sample(list(ROUTES), len(ROUTES)):
            times[route] += [round_trip(route, drivers[route]) for _ in range(TURN)]
    for driver in drivers.values():
        driver.kill()
        driver.communicate()
    return {route: median(own[WARMING_TURNS * TURN :]) for route, own in times.items()}


def crowd(servers: str, pid: int | None) -> float:
    """The memory once each of many open connections has asked for all the metadata."""
    host, port = servers.split(":")
    request = struct.pack(">ihhihi", 14, 3, 1, 1, -1, -1)
    sockets = [socket.create_connection((host, int(port)), 60) for _ in range(CLIENTS)]
    for client in sockets:
        client.sendall(request)
    if not all(client.recv(65536) for client in sockets):
        raise SystemExit(f"error: {servers} hung up on a client")
    used = megabytes(pid, "VmRSS")
    for client in sockets:
        client.close()
    return used


def main() -> None:
    options = report.parser("overhead", __doc__, runs=5).parse_args()
    require(["redial", "franz"])
    broker = Broker()
    broker.create("latency")
    broker.warm()
    Workload(records=300_000, size=1000).write_input()
    (SCRATCH / "haproxy.cfg").write_text(HAPROXY_SETTINGS)
    commands = {
        "haproxy": ["haproxy", "-f", str(SCRATCH / "haproxy.cfg")],
        "redial": proxy(LOCAL),
    }
    pids = {
        route: subprocess.Popen(words, stdout=subprocess.DEVNULL).pid
        for route, words in commands.items()
    }
    microseconds = latencies()
    # The first run warms the broker.
    runs = [
        {
            route: copy(broker, servers, pids.get(route), f"{route}{run}")
            for route, servers in ROUTES.items()
        }
        for run in range(options.runs + 1)
    ][1:]
    figures = {
        route: {
            name: round(median(run[route][name] for run in runs), 2)
            for name in MOST_OVER_HAPROXY
        }
        | {
            "peak_mb": megabytes(pids.get(route), "VmHWM"),
            "p50_us": round(microseconds[route]),
            "crowded_mb": crowd(ROUTES[route], pids.get(route)),
        }
        for route in ROUTES
    }
    for route, own in figures.items():
        print(f"{route:9}", *(f"{name}={value}" for name, value in own.items()))
    ours, theirs = figures["redial"], figures["haproxy"]
    limits = {name: most * theirs[name] for name, most in MOST_OVER_HAPROXY.items()}
    missed = [
        f"{name} is {ours[name]}, over {most:.2f}"
        for name, most in (limits | {"peak_mb": MOST_MB}).items()
        if ours[name] > most
    ]
    report.finish(
        options, [{"route": route, **own} for route, own in figures.items()], missed
    )


if __name__ == "__main__":
    main()
