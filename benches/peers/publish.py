"""Redraws docs/failover.svg, and rewrites the tables of docs/benchmarks.md, from results/."""

import json
import math
import re
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import chart
from pauses import NAMES, TOTAL_RECORDS, TOTALS, Row, best_peer, median, seconds, show

RESULTS = Path(__file__).resolve().parent / "results"
DOCS = RESULTS.parents[2] / "docs"
TOOLS = {"redial": "redial", "kcat": "librdkafka", "franz": "franz-go"}
WORKLOADS = {
    "small": "100 bytes",
    "large": "10 KB",
    "tls": "TLS",
    "partitions": "100 partitions",
}
PROXIED = {
    "java+proxy": "Java",
    "librdkafka+proxy": "librdkafka",
    "franz+proxy": "franz-go",
    "librdkafka+proxy+plain": "librdkafka without idempotence",
}
MARKS = {"errors": "e", "duplicated": "d", "lost": "l", "dropped": "c"}


def load(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text())


def table(heads: list[str], lines: Iterable[list[str]]) -> str:
    body = [f"| {' | '.join(cells)} |\n" for cells in [heads, *lines]]
    return "".join([body[0], "|---" * len(heads) + "|\n", *body[1:]])


def pause_cell(row: Row | None) -> str:
    if not row:
        return ""
    marks = "".join(mark for name, mark in MARKS.items() if name in row["mishaps"])
    return show(median(row)) + (f" <sup>{marks}</sup>" if marks else "")


def pause_table(rows: list[Row], tuned: bool, totals: bool = False) -> str:
    rows = [row for row in rows if (row["scenario"] in TOTALS) == totals]
    found = {(row["scenario"], row["role"], row["client"]): row for row in rows}
    clients = [name + "+tuned" * tuned for name in NAMES]
    clients = [
        client for client in clients if any(row["client"] == client for row in rows)
    ]
    lines = [
        [f"`{scenario}`" + ", consumer" * (role == "consume")]
        + [pause_cell(found.get((scenario, role, client))) for client in clients]
        for scenario, role in dict.fromkeys(key[:2] for key in found)
        if any((scenario, role, client) in found for client in clients)
    ]
    unit = f"Seconds in all, over {TOTAL_RECORDS} records" if totals else "Seconds"
    return table(
        [unit, *(NAMES[client.removesuffix("+tuned")] for client in clients)],
        lines,
    )


def proxied_table() -> str:
    rows = load("proxied")["rows"]
    found = {(row["scenario"], row["role"], row["client"]): row for row in rows}
    lines = [
        [f"`{scenario}`" + ", consumer" * (role == "consume")]
        + [pause_cell(found.get((scenario, role, client))) for client in PROXIED]
        for scenario, role in dict.fromkeys(key[:2] for key in found)
    ]
    return table(["Seconds", *PROXIED.values()], lines)


def overhead_table() -> str:
    routes = {"direct": "None", "haproxy": "HAProxy", "redial": "redial"}
    columns = {
        "wall_s": "Seconds",
        "cpu_s": "Its CPU seconds",
        "peak_mb": "Its peak MB",
        "p50_us": "One record, µs",
        "crowded_mb": "MB with 1,000 clients",
    }
    lines = (
        [routes[row["route"]], *(str(row[key] or "") for key in columns)]
        for row in load("overhead")["rows"]
    )
    return table(["Proxy", *columns.values()], lines)


def ratio_table(rows: list[Row]) -> str:
    lines = []
    for ours in (
        row
        for row in rows
        if row["client"] == "redial"
        and row["scenario"] in chart.PANELS
        and row["scenario"] not in TOTALS
    ):
        cells = [f"`{ours['scenario']}`" + ", consumer" * (ours["role"] == "consume")]
        for tuned in (False, True):
            peer = best_peer(rows, ours, tuned)
            assert peer, "the published run includes peers of both kinds"
            if math.isinf(seconds(median(peer))):
                cells.append("no peer recovers")
                continue
            ratio = seconds(median(ours)) / seconds(median(peer))
            shown = f"{ratio:.2f}" if tuned or ratio > 0.1 else f"1/{1 / ratio:.0f}"
            cells.append(f"{shown} ({NAMES[peer['client'].removesuffix('+tuned')]})")
        lines.append(cells)
    return table(
        ["redial's pause over the best peer's", "At its defaults", "With 1 s timeouts"],
        lines,
    )


def throughput_table(role: str) -> str:
    found = {
        (row["workload"], row["client"]): row
        for row in load("throughput")["rows"]
        if row["role"] == role
    }
    lines = []
    for workload in dict.fromkeys(name for name, _ in found):
        cells, ratios = [WORKLOADS.get(workload, workload)], []
        for figure, digits in {"wall_s": 2, "cpu_s": 2, "memory_mb": 0}.items():
            values = [
                statistics.median(found[workload, tool][figure]) for tool in TOOLS
            ]
            shown = [
                f"**{value:.{digits}f}**"
                if value == min(values)
                else f"{value:.{digits}f}"
                for value in values
            ]
            cells.append(" / ".join(shown))
            ratios.append(f"{values[0] / min(values[1:]):.2f}")
        lines.append([*cells, ", ".join(ratios)])
    return table(
        [
            f"To {role}",
            "Seconds",
            "CPU seconds",
            "Peak MB",
            "redial over the best peer",
        ],
        lines,
    )


def floor_table() -> str:
    cpu = {
        (row["workload"], row["role"], row["client"]): statistics.median(row["cpu_s"])
        for row in load("throughput")["rows"]
    }
    lines = []
    for (workload, role, client), least in cpu.items():
        if client == "floor" and workload != "partitions":
            ours = cpu[workload, role, "redial"]
            peer = min(cpu[workload, role, tool] for tool in ("kcat", "franz"))
            name = f"To {role} {WORKLOADS.get(workload, workload)}"
            lines.append(
                [name, *(f"{n:.2f}" for n in (least, ours / least, least / peer))]
            )
    heads = ["Floor, CPU seconds", "redial over the floor", "Floor over the best peer"]
    return table(["Workload", *heads], lines)


def stored_table() -> str:
    rows = [row for row in load("throughput")["rows"] if "stored_mb" in row]
    stored = {
        (row["workload"], row["client"]): statistics.median(row["stored_mb"])
        for row in rows
    }
    lines = (
        [codec, *(f"{stored[codec, tool]:.0f}" for tool in TOOLS)]
        for codec in ("lz4", "zstd")
    )
    return table(["MB stored", *TOOLS.values()], lines)


def latency_table() -> str:
    rows = load("latency")["rows"]
    lines = (
        [rank, *(str(row[f"{rank}_us"]) for row in rows)] for rank in ("p50", "p99")
    )
    return table(["Microseconds", *(NAMES[row["client"]] for row in rows)], lines)


def transactions_table() -> str:
    rows = load("transactions")["rows"]
    rates = {(row["records"], row["client"]): row["per_second"] for row in rows}
    clients = ["redial", "librdkafka", "franz"]
    return table(
        ["Transactions a second", *(NAMES[client] for client in clients)],
        (
            [f"{size:,} in each", *(f"{rates[size, client]:,}" for client in clients)]
            for size in dict.fromkeys(size for size, _ in rates)
        ),
    )


def service_table(workloads: dict[str, str], waits: bool) -> str:
    clients = {"redial": "redial", "rdkafka": "rust-rdkafka", "franz": "franz-go"}
    columns = {
        "per_second": ("Records a second", ",.0f"),
        "cpu_us": ("CPU µs a record", ".2f"),
        "memory_mb": ("Peak MB", ".0f"),
    }
    if waits:
        columns |= {f"{p}_us": (f"{p} wait, µs", ",.0f") for p in ("p50", "p99")}
    lines = (
        [workloads[row["workload"]], clients[row["client"]]]
        + [
            format(statistics.median(row[key]), style)
            for key, (_, style) in columns.items()
        ]
        for row in load("service")["rows"]
        if row["workload"] in workloads
    )
    return table(["Workload", "Client", *(head for head, _ in columns.values())], lines)


def cost_table() -> str:
    roles = {"produce": "producer", "consume": "consumer"}
    lines = (
        [
            f"{row['load'].title()} {roles[row['role']]}",
            NAMES[row["client"]],
            f"{row['opened']} / {row['held']}",
            str(sum(row["requests_to_start"].values())),
            ", ".join(f"{n:,} {api}" for api, n in row["requests"].items()) or "None",
            *(f"{row['bytes'][way] / 1000:,.1f}" for way in ("sent", "received")),
        ]
        for row in load("cost")["rows"]
    )
    return table(
        [
            "Case",
            "Client",
            "Connections opened / held",
            "Requests to start",
            "Requests a minute",
            "KB sent a minute",
            "KB received a minute",
        ],
        lines,
    )


def liveness_table() -> str:
    rows = load("liveness")["rows"]
    lines = (
        [
            f"To {role}",
            *(
                f"{row['cost_percent']:+}% ± {row['margin']}"
                for row in rows
                if row["role"] == role
            ),
        ]
        for role in ("produce", "consume")
    )
    return table(["Cost of the checks", "Time", "CPU"], lines)


def kit_table() -> str:
    cells: dict[str, list[str]] = {}
    for row in load("kit-failover")["results"]:
        cell = "fails"
        if row["success_rate"]:
            cell = f"{row['p50_ms']:,.0f} / {row['p99_ms']:,.0f} ({row['connections']:.2g})"
        if 0 < row["success_rate"] < 1:
            cell += f", {row['success_rate']:.0%} succeed"
        cells.setdefault(row["scenario"], []).append(cell)
    lines = (
        [f"`{name}`", *own]
        for name, own in cells.items()
        if not re.search(r"-x[2-7]$", name)
    )
    return table(["Scenario", "`default`", "Sequential", "Staggered"], lines)


def scale_table() -> str:
    columns = {
        "brokers": "Brokers",
        "partitions": "Partitions",
        "metadata_ms": "Metadata ms",
        "produce_ms": "Produce ms",
        "consume_ms": "Consume ms",
        "held_mb": "Metadata MB",
        "producer_mb": "Producer MB",
        "consumer_mb": "Consumer MB",
        "brokers_connected": "Connected",
    }
    rows = map(json.loads, (RESULTS / "kit-scale.jsonl").read_text().splitlines())
    return table(
        list(columns.values()),
        ([f"{round(row[key], 1):,}" for key in columns] for row in rows),
    )


def main() -> None:
    failover = load("failover")
    rows, options = failover["rows"], failover["options"]
    if any("void" in row["pauses"] for row in rows):
        raise SystemExit(
            "error: some clients failed before their fault; run again on an idle machine"
        )
    (DOCS / "failover.svg").write_text(
        chart.draw(rows, options["runs"], options["limit"])
    )
    tables = {
        "defaults": lambda: pause_table(rows, tuned=False),
        "tuned": lambda: pause_table(rows, tuned=True),
        "totals": lambda: pause_table(rows, tuned=False, totals=True),
        "tuned_totals": lambda: pause_table(rows, tuned=True, totals=True),
        "ratios": lambda: ratio_table(rows),
        "proxied": proxied_table,
        "overhead": overhead_table,
        "produce": lambda: throughput_table("produce"),
        "consume": lambda: throughput_table("consume"),
        "floor": floor_table,
        "stored": stored_table,
        "latency": latency_table,
        "transactions": transactions_table,
        "service_produce": lambda: service_table(
            {"linger-0": "No linger", "linger-5": "5 ms linger"}, waits=True
        ),
        "service_consume": lambda: service_table({"workers": "8 workers"}, waits=False),
        "cost": cost_table,
        "liveness": liveness_table,
        "kit": kit_table,
        "scale": scale_table,
    }
    page = DOCS / "benchmarks.md"
    marked = re.compile(r"(<!-- table: (\w+) -->\n)(?:\|.*\n)*")
    page.write_text(
        marked.sub(lambda match: match[1] + tables[match[2]](), page.read_text())
    )


if __name__ == "__main__":
    main()
