"""Uses each library as a service does, from many tasks. Clients take turns.

64 tasks share a producer, and each awaits its record of 100 bytes before it sends the next.
A group's consumer hands each record to one of 8 workers, which acknowledges it.
"""

import os
import sys
from pathlib import Path
from statistics import median

import report
from broker import Broker
from clients import DRIVERS, LOCAL, SCRATCH, Role, require
from workloads import Sample, Workload, measure

CLIENTS = ["redial", "rdkafka", "franz"]
SENDERS = 64
# By workload: the linger in milliseconds, and the records that each task sends.
SENDS = {"linger-0": (0, 2000), "linger-5": (5, 200)}
BACKLOG = Workload(records=1_500_000, partitions=8)


def drive(
    client: str, role: Role, topic: str, records: int, tasks: int, setting: str
) -> Sample:
    words = [DRIVERS / f"{client}-service", role, LOCAL, topic, records, tasks, setting]
    output = SCRATCH / "figures"
    whole = measure(list(map(str, words)), Path(os.devnull), output)
    # The driver's own clock leaves out connecting and joining.
    lines = map(str.split, output.read_text().splitlines())
    timed = {name: float(value) for name, value in lines}
    return {
        "per_second": round(records / timed.pop("wall_s")),
        "cpu_us": round(timed.pop("cpu_s") * 1e6 / records, 3),
        "memory_mb": whole["memory_mb"],
        **timed,
    }


def produce(broker: Broker, client: str, workload: str, topic: str) -> Sample:
    linger, each = SENDS[workload]
    records = SENDERS * each
    broker.create(topic)
    sample = drive(client, "produce", topic, records, SENDERS, str(linger))
    # One more record made the connection.
    if (stored := broker.count(topic, 1)) != records + 1:
        sys.exit(f"error: {client} stored {stored} records of {records + 1}")
    return sample


def consume(broker: Broker, client: str, group: str) -> Sample:
    records = BACKLOG.records
    sample = drive(client, "consume", "backlog", records, BACKLOG.partitions, group)
    if (committed := broker.committed(group)) != records:
        sys.exit(f"error: {client} committed {committed} records of {records}")
    return sample


def compare(
    broker: Broker, workload: str, clients: list[str], runs: int
) -> dict[str, list[Sample]]:
    if workload not in SENDS:
        BACKLOG.write_input()
        BACKLOG.produce(broker, "franz", "backlog")
    samples: dict[str, list[Sample]] = {client: [] for client in clients}
    for run in range(runs + 1):
        for client in clients:
            name = f"{workload}.{client}.{run}"
            samples[client].append(
                produce(broker, client, workload, name)
                if workload in SENDS
                else consume(broker, client, name)
            )
    # The first run warms the broker.
    return {client: own[1:] for client, own in samples.items()}


def show(workload: str, client: str, own: Sample) -> None:
    waits = "".join(
        f"   {rank} {own[f'{rank}_us']:6,.0f} µs"
        for rank in ("p50", "p99")
        if workload in SENDS
    )
    print(
        f"{workload:10}{client:8}{own['per_second']:10,.0f} records/s"
        f"{own['cpu_us']:7.2f} µs CPU each{own['memory_mb']:5.0f} MB{waits}",
        flush=True,
    )


def main() -> None:
    parser = report.parser("service", __doc__, runs=5)
    report.add_selection(parser, "--clients", CLIENTS)
    report.add_selection(parser, "--workloads", [*SENDS, "workers"])
    options = parser.parse_args()
    require(["redial", "franzcat", *(f"{name}-service" for name in options.clients)])
    broker = Broker()
    broker.warm()
    rows, missed = [], []
    for workload in options.workloads:
        rates = {}
        samples = compare(broker, workload, options.clients, options.runs)
        for client, runs in samples.items():
            columns = {key: [run[key] for run in runs] for key in runs[0]}
            rows.append({"workload": workload, "client": client, **columns})
            show(workload, client, {key: median(own) for key, own in columns.items()})
            rates[client] = median(columns["per_second"])
        if best := report.faster_peer(rates):
            missed.append(f"{best} is faster in {workload}")
    report.finish(options, rows, missed)


if __name__ == "__main__":
    main()
