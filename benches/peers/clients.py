"""The clients, and how each is started. README.md says what a driver does."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal, NamedTuple

Role = Literal["produce", "consume"]

LAB = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("LAB_CACHE", "."))
DRIVERS = CACHE / "drivers"
REDIAL = os.path.abspath(
    os.environ.get("REDIAL", LAB.parents[1] / "target/release/redial")
)
JAVA = ["java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp"]
# Searching the broker's jars too would slow the Java client's start.
JARS = [*CACHE.glob("libs/kafka-clients-*"), *CACHE.glob("libs/slf4j-*"), DRIVERS]
LOCAL = "127.0.0.1:9094"
SCRATCH = CACHE / "scratch"
CERTIFICATE = SCRATCH / "certificate.pem"

PEERS = {
    "java": [*JAVA, ":".join(map(str, JARS)), "Driver"],
    "librdkafka": [sys.executable, str(LAB / "drivers/librdkafka.py")],
    **{
        name: [str(DRIVERS / name)]
        for name in ("franz", "sarama", "krafka", "confluent", "rskafka")
    },
}
# rskafka has no timeout to set.
TUNED = [f"{name}+tuned" for name in PEERS if name != "rskafka"]

PROXIED = [f"{name}+proxy" for name in ("java", "librdkafka", "franz")]
# librdkafka as it comes, without idempotence.
PLAIN = "librdkafka+proxy+plain"
SIDECAR = "127.0.0.1:19092"


class Variant(NamedTuple):
    roles: tuple[Role, ...] = ("produce", "consume")
    settings: tuple[str, ...] = ()
    wrapper: tuple[str, ...] = ()
    least_target: float = 0
    """A scenario's target is raised to this many seconds."""


QEMU = f"qemu-{os.uname().machine}"
LOGIN = (
    "security.protocol=SASL_SSL",
    f"ssl.ca.location={CERTIFICATE}",
    "sasl.mechanism=SCRAM-SHA-256",
    "sasl.username=lab",
    "sasl.password=lab",
)
VARIANTS = {
    "redial": Variant(),
    "redial+sasl": Variant(settings=LOGIN),
    "redial+pipelined": Variant(("produce",)),
    "redial+group": Variant(("consume",), ("group.protocol=classic",)),
    "redial+group848": Variant(("consume",), ("group.protocol=consumer",)),
    # The fetch's own wait, and a hedge.
    "redial+quiet": Variant(("consume",), least_target=0.5 + 0.15),
    # QEMU does not pass on TCP's counters, which leaves only hedging.
    "redial+qemu": Variant(wrapper=(QEMU,), least_target=0.15),
}


def command(client: str, role: Role, servers: str, topic: str) -> list[str]:
    if variant := VARIANTS.get(client):
        options = (
            ["--report", "-X", "linger.ms=0"] if role == "produce" else ["-o", "end"]
        )
        options += [word for setting in variant.settings for word in ("-X", setting)]
        return [*variant.wrapper, REDIAL, role, "-b", servers, "-t", topic, *options]
    name, *modes = client.split("+")
    if "proxy" in modes:
        servers, modes = SIDECAR, modes[1:]
    return [*PEERS[name], role, servers, topic, *modes]


def proxy(servers: str, listen: str = SIDECAR) -> list[str]:
    return [REDIAL, "proxy", "-b", servers, "--listen", listen]


def require(clients: list[str]) -> None:
    """Stops at once if a client is not built, which would otherwise count as its failure."""
    if "redial+qemu" in clients and not shutil.which(QEMU):
        sys.exit(f"error: {QEMU} is missing; on Debian it is in qemu-user")
    for name in {client.partition("+")[0] for client in clients} - {
        "librdkafka",
        "kcat",
    }:
        path = (
            Path(REDIAL)
            if name == "redial"
            else DRIVERS / name.replace("java", "Driver.class")
        )
        if not path.exists():
            remedy = "cargo build --release" if name == "redial" else LAB / "setup"
            sys.exit(f"error: {path} is missing; run {remedy}")


def versions() -> dict[str, str]:
    def pinned(file: str, pattern: str) -> str:
        return str(re.findall(pattern, (LAB / file).read_text())[0])

    def printed(*words: str) -> str:
        return subprocess.run(
            words, capture_output=True, text=True, check=True
        ).stdout.splitlines()[0]

    return {
        "redial": printed(REDIAL, "--version").split()[-1],
        "kafka": pinned("drivers/java/pom.xml", r"<kafka.version>(.*?)<"),
        "jvm": printed("java", "--version"),
        "librdkafka": printed(
            sys.executable,
            "-c",
            "import confluent_kafka as k; print(k.libversion()[0])",
        ),
        "franz": pinned("drivers/go/go.mod", r"franz-go v(\S+)"),
        "sarama": pinned("drivers/go/go.mod", r"sarama v(\S+)"),
        "krafka": pinned("drivers/rust/Cargo.toml", r'krafka = { version = "=(.*?)"'),
        "confluent": pinned(
            "drivers/rust/Cargo.toml", r'confluent-kafka = { version = "=(.*?)"'
        ),
        "rdkafka": pinned("drivers/rust/Cargo.toml", r'rdkafka = { version = "=(.*?)"'),
        "rskafka": pinned("drivers/rust/Cargo.toml", r'rskafka = { version = "=(.*?)"'),
    }
