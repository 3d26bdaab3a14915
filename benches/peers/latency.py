"""Times one 100-byte record in flight, with linger.ms=0 and acks=all.

The time runs from writing a line to a driver until reading its answer. All drivers stay connected
and take turns of 100 records, so that each meets the same broker in the same state.
"""

import json
import subprocess
import sys
import time
from statistics import quantiles

import report
from broker import Broker
from clients import LOCAL, PEERS, command, require

CLIENTS = ["redial", *PEERS]
LINE = b"x" * 100 + b"\n"
TURN = 100
# Both the broker's JVM and the Java client's need thousands of records to compile their paths.
WARMING_TURNS = 50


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


def main() -> None:
    parser = report.parser("latency", __doc__, runs=50)
    report.add_selection(parser, "--clients", CLIENTS)
    options = parser.parse_args()
    require(options.clients)
    broker = Broker()
    broker.create("latency")
    broker.warm()
    drivers = {
        client: subprocess.Popen(
            command(client, "produce", LOCAL, "latency"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for client in options.clients
    }
    samples: dict[str, list[float]] = {client: [] for client in drivers}
    for turn in range(-WARMING_TURNS, options.runs):
        for client, driver in drivers.items():
            times = [round_trip(client, driver) for _ in range(TURN)]
            if turn >= 0:
                samples[client] += times
    rows, medians = [], {}
    for client, times in samples.items():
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
            }
        )
        medians[client] = p50
    best = min(medians, key=medians.__getitem__)
    report.finish(
        options, rows, [] if best == "redial" else [f"{best} has the lowest median"]
    )


if __name__ == "__main__":
    main()
