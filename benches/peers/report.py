"""The options that every comparison takes, and the JSON that it writes."""

import argparse
import json
import os
import platform
import re
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from clients import versions

# Runs of one client differ by about this much.
LEVEL = 0.95


def names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = list(dict.fromkeys(text.split(",")))
        for name in chosen:
            if name not in known:
                raise argparse.ArgumentTypeError(
                    f"{name!r} is not one of {', '.join(known)}"
                )
        return chosen

    return parse


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def writable(text: str) -> Path:
    if Path(text).is_dir() or not Path(text).parent.is_dir():
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a file in an existing directory"
        )
    return Path(text)


def parser(
    name: str, description: str | None, runs: int | None
) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(f"run {name}", description=description)
    if runs:
        result.add_argument(
            "--runs", type=positive, default=runs, help="default: %(default)s"
        )
    result.add_argument(
        "--json", type=writable, metavar="FILE", help="write every sample to this file"
    )
    result.add_argument(
        "--check", action="store_true", help="exit with 1 if redial misses a target"
    )
    return result


def add_selection(
    parser: argparse.ArgumentParser,
    flag: str,
    known: Collection[str],
    default: Collection[str] = (),
) -> None:
    """Adds an option that picks some of `known`, and all of them unless there is a default."""
    parser.add_argument(
        flag, type=names(known), default=list(default or known), help=", ".join(known)
    )


def faster_peer(rates: Mapping[str, float]) -> str | None:
    best = max(rates, key=rates.__getitem__)
    return best if rates.get("redial", 0) < LEVEL * rates[best] else None


def machine() -> dict[str, object]:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": models[0] if models else platform.machine(),
        "cores": os.cpu_count(),
        "memory_gib": round(
            os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
        ),
        "linux": platform.release().partition("-")[0],
    }


def finish(
    options: argparse.Namespace, rows: Iterable[Mapping[str, object]], missed: list[str]
) -> None:
    """Writes the results, a row to a line so that they diff well, and exits."""
    if options.json:
        chosen = {
            name: value
            for name, value in vars(options).items()
            if name not in ("json", "check")
        }
        head = {
            "date": time.strftime("%F"),
            "machine": machine(),
            "versions": versions(),
            "options": chosen,
        }
        fields = "".join(
            f'  "{name}": {json.dumps(value)},\n' for name, value in head.items()
        )
        body = ",\n".join(f"    {json.dumps(row)}" for row in rows)
        options.json.write_text(f'{{\n{fields}  "rows": [\n{body}\n  ]\n}}\n')
    if options.check:
        print("\n".join(f"missed: {target}" for target in missed) or "every target met")
    sys.exit(1 if options.check and missed else 0)
