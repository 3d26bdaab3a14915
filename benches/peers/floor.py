"""Times the `floor` driver: the kernel's copies, the CRC and the codec, with no Kafka."""

import socket
import threading

from clients import DRIVERS, SCRATCH, Role
from workloads import RECEIVED, SENT, Sample, Workload, measure

PACKED = SCRATCH / "packed"


def run(workload: Workload, role: Role) -> Sample:
    def command(job: str, port: int) -> list[str]:
        return [str(DRIVERS / "floor"), job, workload.codec, str(port)]

    if role == "consume":
        measure(command("pack", 0), SENT, PACKED)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        peer = threading.Thread(target=serve, args=(listener, role), daemon=True)
        peer.start()
        sample = measure(command(role, listener.getsockname()[1]), SENT, RECEIVED)
        peer.join()
    if role == "consume":
        workload.check_received("floor", "its socket", RECEIVED)
    return sample


def serve(listener: socket.socket, role: Role) -> None:
    """Like a broker, it reads what is produced, and sends a file to a consumer."""
    connection, _ = listener.accept()
    with connection:
        if role == "consume":
            with PACKED.open("rb") as packed:
                connection.sendfile(packed)
            return
        buffer = bytearray(1 << 20)
        while connection.recv_into(buffer):
            pass
