"""One real Kafka broker, with its log in memory so that no disk is measured."""

import os
import re
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from clients import CACHE, CERTIFICATE, JAVA, LOCAL, SCRATCH
from confluent_kafka import ConsumerGroupTopicPartitions  # type: ignore[import-not-found, unused-ignore]
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[import-not-found, attr-defined, unused-ignore]

BOOTSTRAP, ADVERTISED = "kafka.test", "b1.kafka.test"
KAFKA = [*JAVA, f"{CACHE}/libs/*"]
SECURE = "127.0.0.1:9095"
# Clients dial 9092 for this listener too, so that they meet the same faults.
SASL_PORT = 9096
HAPROXY, BEHIND_HAPROXY = "127.0.0.1:9097", "127.0.0.1:9098"
LOG = SCRATCH / "broker.log"
LOG_GROUPS = "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.coordinator.group=info"
PROPERTIES = f"""
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:9093
controller.listener.names=CONTROLLER
inter.broker.listener.name=LOCAL
listeners=LAB://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093,LOCAL://{LOCAL},SSL://{SECURE},SASL://0.0.0.0:{SASL_PORT},FRONTED://{BEHIND_HAPROXY}
advertised.listeners=LAB://{ADVERTISED}:9092,LOCAL://{LOCAL},SSL://{SECURE},SASL://{ADVERTISED}:9092,FRONTED://{HAPROXY}
listener.security.protocol.map=LAB:PLAINTEXT,CONTROLLER:PLAINTEXT,LOCAL:PLAINTEXT,SSL:SSL,SASL:SASL_SSL,FRONTED:PLAINTEXT
sasl.enabled.mechanisms=SCRAM-SHA-256
listener.name.sasl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
ssl.keystore.type=PEM
ssl.keystore.location={SCRATCH}/keystore.pem
log.dirs={SCRATCH}/data
log.segment.delete.delay.ms=100
log.initial.task.delay.ms=100
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
"""
CERTIFY = f"""
key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
openssl req -x509 $key -subj /CN=lab -keyout ca.key -out certificate.pem
openssl req -x509 $key -subj /CN=broker -CA certificate.pem -CAkey ca.key -keyout broker.key -out broker.pem \
    -addext subjectAltName=IP:127.0.0.1,DNS:{BOOTSTRAP},DNS:{ADVERTISED} -addext basicConstraints=CA:FALSE
cat broker.key broker.pem >keystore.pem
"""


def shell(script: str, directory: Path | None = None) -> str:
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=directory,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        sys.exit(f"error: {script.strip()}: {done.stderr.strip()}")
    return done.stdout


def rebalances(group: str) -> int:
    """How many the coordinator has logged, under either protocol. The first join is one."""
    pattern = (
        rf"Preparing to rebalance group {group} |\[GroupId {group}\] Bumped group epoch"
    )
    return len(re.findall(pattern, LOG.read_text()))


def configuration(relayed: Iterable[tuple[int, int]]) -> str:
    """Adds a listener for each pair of ports. It advertises the first, and listens on the second."""
    text = PROPERTIES
    for front, back in relayed:
        for key, value in {
            "listeners": f"//127.0.0.1:{back}",
            "advertised.listeners": f"//127.0.0.1:{front}",
            "listener.security.protocol.map": "PLAINTEXT",
        }.items():
            text = text.replace(f"\n{key}=", f"\n{key}=RELAY{front}:{value},")
    return text


class Broker:
    """It ends with this process, which is the first of its namespace."""

    def __init__(self, relayed: Iterable[tuple[int, int]] = ()) -> None:
        if os.getpid() != 1 or "LAB_CACHE" not in os.environ:
            sys.exit("error: this changes mounts and routes, so start it through `run`")
        print("starting Kafka", file=sys.stderr)
        SCRATCH.mkdir(exist_ok=True)
        shell(f"mount -t tmpfs tmpfs '{SCRATCH}'; ip link set lo up")
        (SCRATCH / "hosts").write_text(f"127.0.0.1 localhost {os.uname().nodename}\n")
        shell("mount --bind hosts /etc/hosts" + CERTIFY, SCRATCH)
        properties = SCRATCH / "server.properties"
        properties.write_text(configuration(relayed))
        storage = [
            "kafka.tools.StorageTool",
            "format",
            "-t",
            "bGFiLWNsdXN0ZXItMDAwMQ",
            "-c",
            str(properties),
            "--add-scram",
            "SCRAM-SHA-256=[name=lab,password=lab]",
        ]
        subprocess.run(
            [*KAFKA, "-XX:TieredStopAtLevel=1", *storage],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        with LOG.open("w") as file:
            process = subprocess.Popen(
                [*KAFKA, "-Xms1g", "-Xmx1g", LOG_GROUPS, "kafka.Kafka", properties],
                stdout=file,
                stderr=file,
            )
        deadline = time.monotonic() + 180
        while subprocess.run(
            ["kcat", "-b", LOCAL, "-L", "-m", "1"], capture_output=True, check=False
        ).returncode:
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"error: Kafka did not start\n{LOG.read_text()}")
            time.sleep(0.2)
        self.admin = AdminClient({"bootstrap.servers": LOCAL})

    def create(self, topic: str, partitions: int = 1) -> None:
        """Returns once every partition is served, so that no client is timed waiting for one."""
        self.admin.create_topics([NewTopic(topic, partitions)])[topic].result(60)
        for _ in range(300):
            if self.count(topic, partitions) == 0:
                return
            time.sleep(0.1)
        sys.exit(f"error: {topic} got no leader")

    def delete(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result(60)

    def count(self, topic: str, partitions: int) -> int | None:
        """How many records the topic holds, or None if a partition does not answer."""
        query = [f"-t{topic}:{partition}:-1" for partition in range(partitions)]
        done = subprocess.run(
            ["kcat", "-b", LOCAL, "-Q", *query],
            capture_output=True,
            text=True,
            check=False,
        )
        ends = [line.split()[-1] for line in done.stdout.splitlines()]
        return (
            sum(map(int, ends))
            if len(ends) == partitions and all(map(str.isdigit, ends))
            else None
        )

    def committed(self, group: str) -> int:
        """The sum of the group's offsets."""
        asked = [ConsumerGroupTopicPartitions(group)]
        answer = self.admin.list_consumer_group_offsets(asked)[group].result(60)
        return sum(partition.offset for partition in answer.topic_partitions)

    def stored_bytes(self, topic: str) -> int:
        return sum(
            segment.stat().st_size for segment in SCRATCH.glob(f"data/{topic}-*/*.log")
        )

    def values(self, topic: str) -> list[str]:
        return shell(f"kcat -b {LOCAL} -C -t {topic} -e -q").splitlines()

    def warm(self) -> None:
        """Has the JVM load and compile the path of a small request, which the first client would pay for."""
        self.create("warm")
        single = "-X enable.idempotence=true -X linger.ms=0 -X batch.num.messages=1"
        shell(f"seq 10000 | kcat -b {LOCAL} -P -t warm {single}")
        self.values("warm")

    def warm_groups(self) -> None:
        """After `warm`, has the broker create its topic of offsets, which the first group would wait for."""
        shell(f"timeout 60 kcat -b {LOCAL} -G warm -o beginning -c 1 -q warm")

    def warm_tls(self) -> None:
        """The same for a handshake, which is part of every failover under TLS."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(CERTIFICATE)
        for _ in range(300):
            plain = socket.create_connection(("127.0.0.1", SASL_PORT), timeout=30)
            context.wrap_socket(plain, server_hostname=ADVERTISED).close()
