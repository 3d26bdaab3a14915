"""What redial's liveness checks cost: pairs of runs on small records, with and without them.

Prints the mean cost and its 95% interval, since one pair's noise is several times the target of 1%.
"""

import math
from statistics import mean, stdev

import report
from broker import Broker
from clients import require
from workloads import WORKLOADS, Sample

WATCHED, UNWATCHED = "redial", "redial+unwatched"


def main() -> None:
    parser = report.parser("liveness", __doc__, runs=30)
    options = parser.parse_args()
    if options.runs < 10:
        parser.error("the interval needs at least 10 runs")
    require([WATCHED])
    broker, workload = Broker(), WORKLOADS["small"]
    workload.write_input()
    pairs: dict[str, list[dict[str, Sample]]] = {"produce": [], "consume": []}
    # The first two pairs warm the broker.
    for run in range(-2, options.runs):
        produced, consumed = {}, {}
        for turn, client in enumerate(
            [WATCHED, UNWATCHED] if run % 2 else [UNWATCHED, WATCHED]
        ):
            topic = f"liveness.{run}.{turn}"
            produced[client] = workload.produce(broker, client, topic)
            consumed[client] = workload.consume(client, topic)
            broker.delete(topic)
        if run >= 0:
            pairs["produce"].append(produced)
            pairs["consume"].append(consumed)
    rows, missed = [], []
    for role, own in pairs.items():
        for figure in ("wall_s", "cpu_s"):
            on, off = (
                [pair[client][figure] for pair in own]
                for client in (WATCHED, UNWATCHED)
            )
            costs = [
                100 * math.log(watched / unwatched)
                for watched, unwatched in zip(on, off, strict=True)
            ]
            cost, margin = (
                round(mean(costs), 1),
                round(2 * stdev(costs) / math.sqrt(len(costs)), 1),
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
            if figure == "wall_s" and cost + margin >= 1:
                missed.append(
                    f"{text} {'is over 1%' if cost - margin >= 1 else 'is too noisy to tell from 1%'}"
                )
    report.finish(options, rows, missed)


if __name__ == "__main__":
    main()
