"""Runs clients through DNS and dead-address faults against a real broker.

A record waits from when it is handed to a producer until it is acknowledged or, for a consumer,
printed. A start-up scenario reports the seconds to the first acknowledgement, lossy-path and
slow-path the total wait of 200 records, and the others the longest wait of a record. Trials overlap,
since they mostly wait.
"""

import argparse
import asyncio
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path
from time import monotonic
from typing import get_args

import report
from broker import Broker
from clients import PEERS, PLAIN, PROXIED, TUNED, VARIANTS, Role, require
from network import MAX_HOSTS, Host, Hub
from pauses import TOTALS, Pause, Row, best_peer, median, seconds, show
from scenarios import SCENARIOS
from trial import TOPICS, WRITTEN, Exited, NeverStarted, Quiet, Trial, kind, tick

CLIENTS = [*VARIANTS, *PEERS, *TUNED, *PROXIED, PLAIN]
# The most that redial's pause may be of the best peer's, at its defaults and with 1 s timeouts.
RATIOS = {False: 1 / 50, True: 0.4}

Case = tuple[str, Role, str]


def plan(options: argparse.Namespace) -> list[Case]:
    cases = [
        (scenario, role, client)
        for _ in range(options.runs)
        for scenario in options.scenarios
        for role in options.roles
        for client in options.clients
        if role == "produce" or SCENARIOS[scenario].is_path_fault
        if client not in TUNED or SCENARIOS[scenario].has_silence
        if client not in VARIANTS or role in VARIANTS[client].roles
        if client != PLAIN or role == "produce"
        if client != "redial+quiet" or scenario not in TOTALS
    ]
    if not 0 < len(cases) <= MAX_HOSTS:
        sys.exit(
            f"error: these options make {len(cases)} trials; there must be 1 to {MAX_HOSTS}"
        )
    # Those that wait longest start first.
    return sorted(cases, key=lambda case: (case[2] in VARIANTS, case[2] in TUNED))


async def calm(interval: float) -> bool:
    """Waits for an interval in which the cores are mostly idle or niced, for at most ten."""

    def idle() -> float:
        _, _, niced, _, unused, *_ = Path("/proc/stat").read_text().split()
        return (int(niced) + int(unused)) / os.sysconf("SC_CLK_TCK")

    for _ in range(10):
        before, start = idle(), monotonic()
        await asyncio.sleep(interval)
        if idle() - before > (monotonic() - start) * (os.cpu_count() or 1) / 2:
            return True
    return False


async def play(trial: Trial, scenario: str) -> Pause:
    await trial.host.start()
    try:
        pause = await SCENARIOS[scenario].play(trial)
        await trial.watch()
        return round(pause, 4)
    except TimeoutError:
        return "stuck"
    except Exited:
        return "exits"
    except NeverStarted:
        return "void"
    finally:
        await trial.stop()


async def play_all(
    broker: Broker, cases: list[Case], options: argparse.Namespace
) -> list[Row]:
    hub = Hub()
    await hub.start()
    ticker = asyncio.create_task(tick())
    started, crowded = defaultdict(list), 0
    async with asyncio.TaskGroup() as group:
        for number, (scenario, role, client) in enumerate(cases):
            if number % 50 == 0:
                print(f"trial {number + 1} of {len(cases)}", file=sys.stderr)
            trial = kind(client, role)(Host(hub), client, options.limit)
            if isinstance(trial, Quiet):
                await asyncio.to_thread(broker.create, trial.topic())
            started[scenario, role, client].append(
                (trial, group.create_task(play(trial, scenario)))
            )
            # redial's pauses are so short that a neighbour's start would show in them.
            spacing = options.spacing * (
                2 if client in VARIANTS or "+proxy" in client else 1
            )
            crowded += not await calm(spacing / 1000)
    ticker.cancel()
    await hub.stop()
    if crowded:
        print(
            f"warning: {crowded} trials started on a busy machine, which lengthens pauses",
            file=sys.stderr,
        )
    stored = Counter(broker.values(WRITTEN))
    rows = []
    for (scenario, role, client), own in started.items():
        pauses = sorted((task.result() for _, task in own), key=seconds)
        mishaps = sum((trial.mishaps(stored) for trial, _ in own), Counter[str]())
        rows.append(
            Row(
                scenario=scenario,
                role=role,
                client=client,
                pauses=pauses,
                mishaps=dict(mishaps),
            )
        )
    order = list(SCENARIOS)
    return sorted(
        rows,
        key=lambda row: (
            row["role"] != "produce",
            order.index(row["scenario"]),
            CLIENTS.index(row["client"]),
        ),
    )


def judge(rows: list[Row]) -> list[str]:
    """Prints redial's ratios, and returns the targets missed."""
    missed = []
    for ours in (row for row in rows if row["client"] in VARIANTS):
        name = f"{ours['client']} {ours['scenario']} {ours['role']}"
        scenario, pause = SCENARIOS[ours["scenario"]], seconds(median(ours))
        target = max(scenario.target, VARIANTS[ours["client"]].least_target)
        # One trial may meet a hiccup of the machine, but not be far off.
        if ours["mishaps"] or seconds(ours["pauses"][-1]) > 2 * target + 0.3:
            missed.append(
                f"{name}: {ours['pauses']} {ours['mishaps']}, target {target}"
            )
        elif pause > target:
            missed.append(f"{name}: {pause:.3f} s, over {target}")
        if ours["client"] != "redial" or ours["scenario"] in TOTALS:
            continue
        for tuned, most in RATIOS.items():
            if scenario.is_path_fault and (peer := best_peer(rows, ours, tuned)):
                ratio = pause / seconds(median(peer))
                print(text := f"{name}: {ratio:.3f} of {peer['client']}")
                if ratio > most:
                    missed.append(f"{text}, over {most}")
    return (
        missed
        if any(row["client"] in VARIANTS for row in rows)
        else ["redial did not run"]
    )


def main() -> None:
    parser = report.parser("failover", __doc__, runs=3)
    report.add_selection(parser, "--clients", CLIENTS, ["redial", *PEERS, *TUNED])
    report.add_selection(parser, "--scenarios", SCENARIOS)
    report.add_selection(parser, "--roles", get_args(Role))
    parser.add_argument(
        "--limit",
        type=report.positive,
        default=100,
        help="seconds of waiting that count as stuck",
    )
    parser.add_argument(
        "--spacing",
        type=report.positive,
        default=250,
        help="the least milliseconds between trials' starts; twice this for redial's",
    )
    options = parser.parse_args()
    require(options.clients)
    cases = plan(options)
    broker = Broker()
    for topic in TOPICS:
        broker.create(topic)
    broker.warm()
    if "redial+sasl" in options.clients:
        broker.warm_tls()
    # These JVMs are short-lived, and start sooner without the optimising compiler.
    os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1"
    rows = asyncio.run(play_all(broker, cases, options))
    for row in rows:
        notes = (f"{name}={count}" for name, count in row["mishaps"].items())
        print(
            f"{row['role']:9}{row['scenario']:17}{row['client']:17}",
            *map(show, row["pauses"]),
            *["(total wait)"] * (row["scenario"] in TOTALS),
            *notes,
        )
    report.finish(options, rows, judge(rows))


if __name__ == "__main__":
    main()
