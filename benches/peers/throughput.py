"""Produces a file of records to a real broker, and consumes them. Clients take turns.

Prints the medians of wall time, CPU time and peak memory, and redial's over the best peer's.
`floor` is no client: it only makes the same copies, and runs the CRC and the codec.
"""

import dataclasses
from collections import defaultdict
from statistics import median

import floor
import report
from broker import Broker
from clients import require
from workloads import WORKLOADS, Sample, Workload

CLIENTS = ["redial", "kcat", "franz"]
FIGURES = ["wall_s", "cpu_s", "memory_mb"]
TARGETS = {name: {"wall_s": 0.8, "cpu_s": 0.5} for name in WORKLOADS} | {
    "small": {"wall_s": 0.6, "cpu_s": 0.3, "memory_mb": 0.75}
}


def compare(
    broker: Broker, name: str, workload: Workload, clients: list[str], runs: int
) -> dict[str, dict[str, list[Sample]]]:
    workload.write_input()
    if not workload.tls:
        floor.pack(workload)
    # This pass warms the broker, and shows that each client reads back what it wrote.
    for client in clients:
        topic = f"{name}.{client}"
        workload.produce(broker, client, topic)
        workload.consume(client, topic)
        broker.delete(topic)
    samples: dict[str, dict[str, list[Sample]]] = {
        "produce": defaultdict(list),
        "consume": defaultdict(list),
    }
    for run in range(runs):
        topics = [f"{name}.{client}.{run}" for client in clients]
        for client, topic in zip(clients, topics, strict=True):
            samples["produce"][client].append(workload.produce(broker, client, topic))
        # How batches were cut and compressed sets a reader's work, so all read the same ones.
        for client in clients:
            samples["consume"][client].append(workload.consume(client, topics[-1]))
        if not workload.tls:
            samples["consume"]["floor"].append(floor.run(workload, "consume"))
            samples["produce"]["floor"].append(floor.run(workload, "produce"))
        for topic in topics:
            broker.delete(topic)
    return samples


def summarize(
    name: str, role: str, records: int, samples: dict[str, list[Sample]]
) -> list[str]:
    """Prints one workload's figures in one role, and returns the targets missed."""
    medians = {
        client: {key: median(run[key] for run in runs) for key in runs[0]}
        for client, runs in samples.items()
    }
    for client, own in medians.items():
        stored = f"{own['stored_mb']:6.0f} MB stored" if "stored_mb" in own else ""
        print(
            f"{name:11}{role:9}{client:8}{own['wall_s']:6.2f} s{own['cpu_s']:6.2f} s CPU{own['memory_mb']:5.0f} MB"
            f"{records / own['wall_s']:12,.0f} records/s{stored}",
            flush=True,
        )
    medians.pop("floor", None)
    ours = medians.pop("redial", None)
    if not ours or not medians:
        return [f"{name} {role}: a ratio needs redial and a peer"]
    ratios = {
        key: ours[key] / min(peer[key] for peer in medians.values()) for key in FIGURES
    }
    print(
        f"{'':20}redial over the best peer:",
        ", ".join(f"{key} {ratio:.2f}" for key, ratio in ratios.items()),
    )
    return [
        f"{name} {role} {key}: {ratios[key]:.2f}, over {most}"
        for key, most in TARGETS[name].items()
        if ratios[key] > most
    ]


def main() -> None:
    parser = report.parser("throughput", __doc__, runs=3)
    report.add_selection(parser, "--clients", CLIENTS)
    report.add_selection(parser, "--workloads", WORKLOADS)
    parser.add_argument(
        "--percent", type=report.positive, default=100, help="of each workload's 300 MB"
    )
    options = parser.parse_args()
    require([*options.clients, "floor"])
    broker = Broker()
    rows, missed = [], []
    for name in options.workloads:
        records = WORKLOADS[name].records * options.percent // 100
        workload = dataclasses.replace(WORKLOADS[name], records=records)
        for role, samples in compare(
            broker, name, workload, options.clients, options.runs
        ).items():
            missed += summarize(name, role, records, samples)
            for client, runs in samples.items():
                columns = {key: [run[key] for run in runs] for key in runs[0]}
                rows.append(
                    {
                        "workload": name,
                        "role": role,
                        "client": client,
                        "records": records,
                        **columns,
                    }
                )
    report.finish(options, rows, missed)


if __name__ == "__main__":
    main()
