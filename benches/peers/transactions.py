"""Counts the transactions a second of one producer, with 1 and with 1,000 records of 100 bytes in each.

All drivers stay connected and take turns, so that each meets the same broker in the same state.
"""

import random
import subprocess
import sys
import time
from statistics import median

import report
from broker import Broker, shell
from clients import DRIVERS, LOCAL, PEERS, require

COMMANDS = {
    "redial": [str(DRIVERS / "redial-transact")],
    "librdkafka": PEERS["librdkafka"],
    "franz": PEERS["franz"],
}
SIZES = [1, 1000]
TURN = 50
WARMING_TURNS = 10


def rate(client: str, driver: subprocess.Popen[bytes], records: int) -> float:
    assert driver.stdin and driver.stdout
    start = time.perf_counter()
    driver.stdin.write(f"{TURN} {records}\n".encode())
    driver.stdin.flush()
    if (answer := driver.stdout.readline()) != b"done\n":
        sys.exit(f"error: {client} answered {answer!r}")
    return TURN / (time.perf_counter() - start)


def run(
    broker: Broker, clients: list[str], records: int, turns: int
) -> dict[str, list[float]]:
    drivers = []
    for client in clients:
        broker.create(f"{client}-{records}")
        words = [*COMMANDS[client], "transact", LOCAL, f"{client}-{records}"]
        pipe = subprocess.PIPE
        drivers.append((client, subprocess.Popen(words, stdin=pipe, stdout=pipe)))
    rates: dict[str, list[float]] = {client: [] for client in clients}
    order = random.Random(1)
    for _ in range(WARMING_TURNS + turns):
        order.shuffle(drivers)
        for client, driver in drivers:
            rates[client].append(rate(client, driver, records))
    for client, driver in drivers:
        driver.communicate()
        # kcat reads only what is committed.
        read = int(shell(f"kcat -b {LOCAL} -C -t {client}-{records} -eq -f . | wc -c"))
        if read != (WARMING_TURNS + turns) * TURN * records:
            sys.exit(f"error: {client} has committed {read} records")
        broker.delete(f"{client}-{records}")
    return {client: rates[client][WARMING_TURNS:] for client in clients}


def main() -> None:
    parser = report.parser("transactions", __doc__, runs=15)
    report.add_selection(parser, "--clients", list(COMMANDS))
    options = parser.parse_args()
    require([*options.clients, "redial-transact"])
    broker = Broker()
    rows, misses = [], []
    for records in SIZES:
        rates = run(broker, options.clients, records, options.runs)
        medians = {client: median(each) for client, each in rates.items()}
        for client, each in rates.items():
            spread = f"{min(each):.0f} to {max(each):.0f}"
            print(
                f"{records:5} records  {client:12}{medians[client]:6.0f}/s  ({spread})"
            )
            rows.append(
                {
                    "client": client,
                    "records": records,
                    "per_second": round(medians[client]),
                    "by_run": [round(it) for it in each],
                }
            )
        if best := report.faster_peer(medians):
            misses.append(f"{best} is faster with {records} records")
    report.finish(options, rows, misses)


if __name__ == "__main__":
    main()
