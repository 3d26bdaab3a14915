"""The throughput workloads, and one timed pass of a client over one of them."""

import filecmp
import os
import random
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from broker import SECURE, Broker
from clients import CACHE, CERTIFICATE, DRIVERS, LOCAL, REDIAL, SCRATCH, Role

Sample = dict[str, float]

SENT, RECEIVED = SCRATCH / "sent", SCRATCH / "received"
SHARED: dict[Role, list[str]] = {
    "produce": [
        "enable.idempotence=true",
        "acks=all",
        "linger.ms=5",
        "batch.size=1000000",
    ],
    "consume": ["check.crcs=true", "fetch.wait.max.ms=10"],
}
KCAT: dict[Role, list[str]] = {
    # The same partitions and the same 32 MiB of buffer as the others.
    "produce": ["partitioner=murmur2_random", "queue.buffering.max.kbytes=32768"],
    # At its default, librdkafka sleeps for 1 s whenever its queue is full.
    "consume": ["fetch.queue.backoff.ms=1"],
}


@dataclass(frozen=True)
class Workload:
    records: int = 3_000_000
    size: int = 100
    codec: str = "none"
    tls: bool = False
    partitions: int = 1

    @property
    def is_keyed(self) -> bool:
        """Without keys every client would fill one partition at a time."""
        return self.partitions > 1

    def write_input(self) -> None:
        """Each line is its number, then words. They repeat only after 5 MB, which no batch spans."""
        generator = random.Random(1)
        words = [generator.randbytes(4).hex() for _ in range(500)]
        bodies = [
            " ".join(generator.choices(words, k=self.size // 9 + 1))
            for _ in range(5_000_000 // self.size)
        ]
        with SENT.open("w") as file:
            file.writelines(
                f"{n} {bodies[n % len(bodies)]}"[: self.size] + "\n"
                for n in range(self.records)
            )

    def command(self, client: str, role: Role, topic: str) -> list[str]:
        servers = SECURE if self.tls else LOCAL
        if client == "franz":
            flags = [
                f"-codec={self.codec}",
                f"-keyed={self.is_keyed}",
                f"-ca={CERTIFICATE if self.tls else ''}",
            ]
            return [
                str(DRIVERS / "franzcat"),
                *flags,
                role,
                servers,
                topic,
                str(self.records),
            ]
        settings = SHARED[role].copy()
        flags = ["-b", servers, "-t", topic, *(["-K", " "] if self.is_keyed else [])]
        if role == "produce":
            settings.append(f"compression.type={self.codec}")
        else:
            flags += ["-o", "beginning", "-e"]
        if self.tls:
            settings += ["security.protocol=SSL", f"ssl.ca.location={CERTIFICATE}"]
        if client == "kcat":
            # A distribution's kcat links an old librdkafka, so load the current one from its makers' wheel.
            library = next(
                CACHE.glob("venv/lib/*/site-packages/confluent_kafka.libs/librdkafka*")
            )
            program = [
                "env",
                f"LD_PRELOAD={library}",
                "kcat",
                "-q",
                "-P" if role == "produce" else "-C",
            ]
            settings += KCAT[role]
        else:
            program = [REDIAL, role]
        if client == "redial+unwatched":
            settings.append("liveness.suspect.ms=off")
        return [
            *program,
            *flags,
            *(word for setting in settings for word in ("-X", setting)),
        ]

    def produce(self, broker: Broker, client: str, topic: str) -> Sample:
        broker.create(topic, self.partitions)
        sample = measure(self.command(client, "produce", topic), SENT, Path(os.devnull))
        if (stored := broker.count(topic, self.partitions)) != self.records:
            sys.exit(f"error: {client} stored {stored} records of {self.records}")
        return sample | {"stored_mb": round(broker.stored_bytes(topic) / 1e6, 1)}

    def consume(self, client: str, topic: str) -> Sample:
        sample = measure(
            self.command(client, "consume", topic), Path(os.devnull), RECEIVED
        )
        self.check_received(client, topic, RECEIVED)
        return sample

    def check_received(self, client: str, topic: str, received: Path) -> None:
        filecmp.clear_cache()
        if not (
            digest(SENT) == digest(received)
            if self.is_keyed
            else filecmp.cmp(SENT, received, shallow=False)
        ):
            sys.exit(
                f"error: {client} read something else from {topic} than was written"
            )


WORKLOADS = {
    "small": Workload(),
    "large": Workload(records=30_000, size=10_000),
    "lz4": Workload(codec="lz4"),
    "zstd": Workload(codec="zstd"),
    "tls": Workload(tls=True),
    "partitions": Workload(partitions=100),
}


def digest(path: Path) -> int:
    """The same for the same lines in any order."""
    with path.open("rb") as lines:
        return sum(map(hash, lines))


def measure(command: list[str], source: Path, sink: Path) -> Sample:
    peak = SCRATCH / f"peak.{threading.get_ident()}"
    # A child of Python would count Python's memory as its own peak, so `time` starts it.
    timed = ["timeout", "300", "time", "-o", str(peak), "-f", "%M", *command]
    with source.open("rb") as stdin, sink.open("wb") as stdout:
        start = time.monotonic()
        process = subprocess.Popen(timed, stdin=stdin, stdout=stdout)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.monotonic() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"error: {' '.join(command)} ended with status {process.returncode}")
    return {
        "wall_s": round(wall, 4),
        "cpu_s": round(usage.ru_utime + usage.ru_stime, 4),
        "memory_mb": round(int(peak.read_text()) * 1024 / 1e6, 1),
    }
