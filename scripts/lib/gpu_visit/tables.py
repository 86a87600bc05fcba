"""The manual's tables, as Markdown. Every interval is `halobench report`'s."""

from __future__ import annotations

import csv
import json
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import rows
from .kit import ask

# A table of more cases than this is of no use to a reader.
MAX_CASES = 60


@dataclass
class Measured:
    """A case, with a row of its own and its line of the report's `summary.json`."""

    rows: list[rows.Row]
    summary: dict[str, Any]

    def estimate(self, measure: str) -> str:
        value, low, high = (
            number(self.summary.get(f"{measure}_{part}"))
            for part in ("median", "low", "high")
        )
        return f"{value} ({low} to {high})" if low else value

    def median(self, column: str) -> str:
        values = [float(row[column]) for row in self.rows if row.get(column)]
        return number(statistics.median(values)) if any(values) else ""


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def measure(halobench: str, file: Path) -> list[Measured]:
    """The report names a case by its columns. Here each gets a label, to find it by."""
    every_row = [row for row in rows.read(file) if row.get("verified")]
    if not every_row:
        return []
    cases: dict[tuple[str, ...], list[rows.Row]] = {}
    for row in every_row:
        mode = ("benchmark", "ranks", "transport", "registration", "completions")
        key = (*rows.flags(row), *(row.get(it, "") for it in (*mode, "bytes")))
        cases.setdefault(key, []).append(row)
    labelled = list(cases.values())
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "rows.csv").open("w", newline="") as text:
            writer = csv.DictWriter(text, list(every_row[0]))
            writer.writeheader()
            for label, case in enumerate(labelled):
                writer.writerows({**row, "label": str(label)} for row in case)
        ask([halobench, "report", text.name, "--out", folder])
        summaries = json.loads(Path(folder, "summary.json").read_text())["cases"]
    summaries.sort(key=lambda it: int(it["label"]))
    return [Measured(labelled[int(it["label"])], it) for it in summaries]


def fastest(cases: list[Measured]) -> Measured | None:
    """A case that failed verification has no time."""
    timed = [case for case in cases if "times_copy_median" in case.summary]
    return min(timed, key=lambda it: it.summary["times_copy_median"], default=None)


def table(cases: list[Measured]) -> str:
    if not cases or len(cases) > MAX_CASES:
        return f"{len(cases)} cases; `halobench report` plots them.\n"
    lines = [cells(case) for case in cases]
    header = [name for name in lines[0] if any(line[name] for line in lines)]
    body = [[line[name] for name in header] for line in lines]
    text = [f"| {' | '.join(line)} |" for line in (header, *body)]
    text.insert(1, "|---" * len(header) + "|")
    origins = sorted(
        {
            f"Commit {it.rows[0]['commit']} on {it.rows[0]['device_name']}."
            for it in cases
        }
    )
    return "\n".join([" ".join(origins), "", *text, ""])


def cells(case: Measured) -> dict[str, str]:
    row, summary = case.rows[0], case.summary
    name = f"`{' '.join([row['benchmark'], *rows.flags(row)])}`"
    if row["benchmark"] == "pingpong":
        completions = "with" if row["completions"] == "1" else "without"
        name = f"`{row['transport']}`, {row['bytes']} B"
        if row["registration"]:
            name += f", {row['registration']}, {completions} source completions"
    shapes = {it.get("kernel_shape", "") for it in case.rows}
    return {
        "Case": name + ("" if summary["verified"] == "pass" else " **NOT VERIFIED**"),
        "Ranks": row["ranks"],
        "Chares": row.get("chares", ""),
        "Shape": ", ".join(sorted(shapes - {"", "fixed"})),
        "Launches": str(summary["launches"]),
        "Floor, µs": number(summary.get("floor_us")),
        "µs": case.estimate("time_us"),
        "× floor": case.estimate("times_copy"),
        "× plain MPI": case.estimate("times_plain_mpi"),
        "MB/s": case.estimate("bandwidth_mb_s"),
        "Scheduler, ns": case.median("sched_ns_per_chare_iter"),
        "Moves": case.median("migrations"),
        "Warnings": summary.get("warnings", ""),
    }


def answers(sweep: Path) -> str:
    """What the sweep's own report concluded, such as the ratios between its cases."""
    found = json.loads((sweep / "summary.json").read_text())["answers"]
    return "".join(
        f"- {it['question']} ({it['subject']}) "
        f"{' '.join(it['findings'] + it['caveats'])}\n"
        for it in found
    )
