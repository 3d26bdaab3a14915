"""Times the `floor` driver: the kernel's copies, the CRC and the codec, with no Kafka."""

import os
import socket
import threading
from pathlib import Path

from clients import DRIVERS, SCRATCH, Role
from workloads import RECEIVED, SENT, Sample, Workload, measure

PACKED = SCRATCH / "packed"
# The driver asks for this much with each byte that it sends.
FETCH = 1_000_000


def command(workload: Workload, job: str, port: int = 0) -> list[str]:
    return [str(DRIVERS / "floor"), job, workload.codec, str(port)]


def pack(workload: Workload) -> None:
    """Prepares what a consumer will be sent."""
    measure(command(workload, "pack"), SENT, PACKED)


def run(workload: Workload, role: Role) -> Sample:
    sink = RECEIVED if role == "consume" else Path(os.devnull)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        peer = threading.Thread(target=serve, args=(listener, role), daemon=True)
        peer.start()
        sample = measure(command(workload, role, listener.getsockname()[1]), SENT, sink)
        peer.join()
    if role == "consume":
        workload.check_received("floor", "its socket", RECEIVED)
    return sample


def serve(listener: socket.socket, role: Role) -> None:
    """Like a broker, it reads what is produced, and sends a file to a consumer."""
    connection, _ = listener.accept()
    with connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if role == "consume":
            with PACKED.open("rb") as packed:
                for offset in range(0, PACKED.stat().st_size, FETCH):
                    connection.recv(1)
                    connection.sendfile(packed, offset, FETCH)
            return
        buffer = bytearray(1 << 20)
        while connection.recv_into(buffer):
            pass
