"""Times one 100-byte record in flight, with linger.ms=0 and acks=all.

The time runs from writing a line to a driver until reading its answer. All drivers stay connected
and take turns of 100 records, so that each meets the same broker in the same state. Each run starts
them afresh, since a process keeps its luck with the scheduler and the broker's threads.
"""

import json
import random
import subprocess
import sys
import time
from statistics import median, quantiles

import report
from broker import Broker
from clients import LOCAL, PEERS, command, require

CLIENTS = ["redial", *PEERS]
LINE = b"x" * 100 + b"\n"
TURN = 100
# Both the broker's JVM and the Java client's need thousands of records to compile their paths.
WARMING_TURNS = 50
TIMED_TURNS = 30


def round_trip(client: str, driver: subprocess.Popen[bytes]) -> float:
    assert driver.stdin and driver.stdout
    start = time.perf_counter()
    driver.stdin.write(LINE)
    driver.stdin.flush()
    answer = driver.stdout.readline()
    elapsed = time.perf_counter() - start
    if not answer or "offset" not in json.loads(answer):
        sys.exit(f"error: {client} answered {answer!r}")
    return elapsed * 1e6


def run(clients: list[str], order: random.Random) -> dict[str, list[float]]:
    drivers = [
        (
            client,
            subprocess.Popen(
                command(client, "produce", LOCAL, "latency"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            ),
        )
        for client in clients
    ]
    samples: dict[str, list[float]] = {client: [] for client in clients}
    for turn in range(-WARMING_TURNS, TIMED_TURNS):
        # No client should always inherit another's background work.
        order.shuffle(drivers)
        for client, driver in drivers:
            times = [round_trip(client, driver) for _ in range(TURN)]
            if turn >= 0:
                samples[client] += times
    for _, driver in drivers:
        driver.kill()
        driver.communicate()
    return samples


def main() -> None:
    parser = report.parser("latency", __doc__, runs=10)
    report.add_selection(parser, "--clients", CLIENTS)
    options = parser.parse_args()
    require(options.clients)
    broker = Broker()
    broker.create("latency")
    broker.warm()
    order = random.Random(1)
    runs = [run(options.clients, order) for _ in range(options.runs)]
    rows, medians = [], {}
    for client in options.clients:
        times = [sample for samples in runs for sample in samples[client]]
        percentiles = quantiles(times, n=100)
        p50, p90, p99 = (round(percentiles[rank - 1]) for rank in (50, 90, 99))
        print(f"{client:12}p50 {p50:6} µs   p90 {p90:6} µs   p99 {p99:6} µs")
        rows.append(
            {
                "client": client,
                "records": len(times),
                "p50_us": p50,
                "p90_us": p90,
                "p99_us": p99,
                "p50_us_by_run": [round(median(samples[client])) for samples in runs],
            }
        )
        medians[client] = median(times)
    best = min(medians, key=medians.__getitem__)
    report.finish(
        options, rows, [] if best == "redial" else [f"{best} has the lowest median"]
    )


if __name__ == "__main__":
    main()
