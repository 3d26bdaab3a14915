"""A row of failover results, and what is derived from such rows."""

import math
from collections.abc import Iterable
from typing import TypedDict

NAMES = {
    "redial": "redial",
    "java": "Java",
    "librdkafka": "librdkafka",
    "franz": "franz-go",
    "sarama": "sarama",
    "krafka": "krafka",
    "confluent": "confluent-kafka",
    "rskafka": "rskafka",
}
# These report the total wait of this many records, and the others one record's.
TOTALS, TOTAL_RECORDS = ("lossy-path", "slow-path"), 200

Pause = float | str
"""Seconds, or `stuck` (the limit passed), `exits`, or `void` (it failed before the fault)."""


class Row(TypedDict):
    scenario: str
    role: str
    client: str
    pauses: list[Pause]
    mishaps: dict[str, int]


def seconds(pause: Pause) -> float:
    return math.inf if isinstance(pause, str) else pause


def median(row: Row) -> Pause:
    return sorted(row["pauses"], key=seconds)[len(row["pauses"]) // 2]


def show(pause: Pause) -> str:
    return pause if isinstance(pause, str) else f"{pause:.{2 if pause < 10 else 1}f}"


def best_peer(rows: Iterable[Row], ours: Row, tuned: bool) -> Row | None:
    peers = [
        row
        for row in rows
        if (row["scenario"], row["role"]) == (ours["scenario"], ours["role"])
        and not row["client"].startswith("redial")
        and row["client"].endswith("+tuned") == tuned
    ]
    return min(peers, key=lambda row: seconds(median(row)), default=None)
