"""Reads the rows of a sweep."""

from __future__ import annotations

import csv
import shlex
from pathlib import Path

Row = dict[str, str]


def read(file: Path) -> list[Row]:
    with file.open(newline="", errors="replace") as text:
        return list(csv.DictReader(text, restval=""))


def flags(row: Row) -> list[str]:
    return telling(shlex.split(row["command"])[1:])


def telling(flags: list[str]) -> list[str]:
    """The flags that say what was measured."""
    words = iter(flags)
    kept = []
    for word in words:
        if word in ("--csv", "--label", "--device"):
            next(words, None)
        elif not word.startswith(("--label=", "--per-rank-csv=")):
            kept.append(word)
    return kept


def problems(rows: list[Row]) -> list[str]:
    """The launches that went amiss, and those that left their field unchecked.

    A wrong kernel seals wrong cells as well as right ones, so a check of the messages
    alone would pass it.
    """
    found = []
    for row in rows:
        if row["outcome"] not in ("ok", "caught"):
            why = row["detail"] or "verification failed"
            found.append(f"{row['outcome']}: `{row['command']}`: {why}")
        elif row.get("grid_w") and not int(row["cells_compared"] or 0):
            found.append(
                f"the field of `{row['command']}` was not checked;"
                " take `--verify` out of the plan"
            )
    return list(dict.fromkeys(found))


def unfit_for_manual(rows: list[Row]) -> str | None:
    """Why these times do not show what their plan asks, if they do not."""
    for row in rows:
        warnings = row.get("warnings", "").split("+")
        if "time-sliced" in warnings:
            return "its ranks took turns on a GPU; it needs MPS, or a GPU for each rank"
        if "busy-time-withheld" in warnings and row.get("balancer") == "refine":
            return "`refine` moves nothing between ranks that share a GPU; it needs two"
    return None
