"""What redial's liveness checks cost: pairs of runs on small records, with and without them.

A machine's speed changes by far more than the target of 1% from one run to the next. So the two of a
pair run at once on one core, where they meet the same changes. Prints the mean cost and its 95% interval.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, stdev

import report
from broker import Broker
from clients import SCRATCH, Role, require
from workloads import SENT, WORKLOADS, Sample, measure

WATCHED, UNWATCHED = "redial", "redial+unwatched"
WORKLOAD = WORKLOADS["small"]
ROLES: list[Role] = ["produce", "consume"]
NOTHING = Path(os.devnull)

Pair = dict[str, Sample]


def together(role: Role, topics: dict[str, str]) -> Pair:
    def run(client: str) -> Sample:
        ends = (
            (SENT, NOTHING)
            if role == "produce"
            else (NOTHING, SCRATCH / topics[client])
        )
        return measure(WORKLOAD.command(client, role, topics[client]), *ends)

    with ThreadPoolExecutor() as pool:
        return dict(zip(topics, pool.map(run, topics), strict=True))


def round_trip(broker: Broker, run: int) -> dict[Role, Pair]:
    """Each client writes a topic, and reads it back."""
    order = [WATCHED, UNWATCHED] if run % 2 else [UNWATCHED, WATCHED]
    topics = {client: f"liveness.{run}.{turn}" for turn, client in enumerate(order)}
    for topic in topics.values():
        broker.create(topic)
    pairs = {role: together(role, topics) for role in ROLES}
    for client, topic in topics.items():
        WORKLOAD.check_received(client, topic, SCRATCH / topic)
        (SCRATCH / topic).unlink()
        broker.delete(topic)
    return pairs


def main() -> None:
    parser = report.parser("liveness", __doc__, runs=100)
    options = parser.parse_args()
    if options.runs < 30:
        parser.error("the interval needs at least 30 runs")
    require([WATCHED])
    broker = Broker()
    WORKLOAD.write_input()
    # The clients inherit this, and the broker keeps every core.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    # The first two runs warm the broker.
    runs = [round_trip(broker, run) for run in range(-2, options.runs)][2:]
    rows, missed = [], []
    for role in ROLES:
        # The slower client has the whole core for the rest, so its time shows half of its cost.
        for figure, weight in (("wall_s", 2), ("cpu_s", 1)):
            on, off = (
                [pairs[role][client][figure] for pairs in runs]
                for client in (WATCHED, UNWATCHED)
            )
            costs = [
                100 * weight * math.log(watched / unwatched)
                for watched, unwatched in zip(on, off, strict=True)
            ]
            cost, margin = (
                round(mean(costs), 2),
                round(2 * stdev(costs) / math.sqrt(len(costs)), 2),
            )
            print(text := f"{role} {figure}: {cost:+}% ± {margin}")
            rows.append(
                {
                    "role": role,
                    "figure": figure,
                    "cost_percent": cost,
                    "margin": margin,
                    "on": on,
                    "off": off,
                }
            )
            if cost + margin >= 1:
                missed.append(
                    f"{text} {'is over 1%' if cost - margin >= 1 else 'is too noisy to tell from 1%'}"
                )
    report.finish(options, rows, missed)


if __name__ == "__main__":
    main()
