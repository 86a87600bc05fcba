"""The results of a visit: a folder for each task, and how each one ended."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

from . import Refusal, archive

DONE, FAILED, SKIPPED, UNFINISHED = "done", "failed", "skipped", "unfinished"
INDEX = "visit.json"
TUNING = "tuning.json"


@dataclass
class Outcome:
    state: str = UNFINISHED
    # Why it failed or was skipped, or what it found.
    notes: list[str] = field(default_factory=list)
    # Where it last ran.
    machine: str = ""
    seconds: float = 0


@dataclass
class Record:
    folder: Path
    # The id of the archive of programs.
    kit: str
    # By task, in the order in which they run.
    outcomes: dict[str, Outcome]

    @staticmethod
    def read(results: Path, folder: Path) -> Record:
        archive.unpack(results, folder)
        try:
            index = json.loads((folder / INDEX).read_text())
            outcomes = {name: Outcome(**it) for name, it in index["tasks"].items()}
            return Record(folder, index["kit"], outcomes)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise Refusal(
                f"{results} has no readable {INDEX}; name an archive that `run` wrote"
            ) from error

    def write(self, results: Path) -> None:
        tasks = {name: asdict(it) for name, it in self.outcomes.items()}
        index = json.dumps({"kit": self.kit, "tasks": tasks}, indent=1)
        (self.folder / INDEX).write_text(index)
        (self.folder / "summary.md").write_text(self.summary())
        archive.write(self.folder, results)

    def summary(self) -> str:
        """Markdown: a line for each step, and then every task that has a note."""
        states = (DONE, FAILED, SKIPPED, UNFINISHED)
        steps: dict[str, Counter[str]] = {}
        for name, outcome in self.outcomes.items():
            steps.setdefault(name.split("/")[0], Counter())[outcome.state] += 1
        machines = sorted({it.machine for it in self.outcomes.values()} - {""})
        lines = [
            f"Programs of {self.kit}. GPU: {'; '.join(machines) or 'none yet'}.",
            "",
            f"| Tasks of step | {' | '.join(map(str.capitalize, states))} |",
            "|---|---|---|---|---|",
        ]
        for step, count in steps.items():
            lines.append(f"| {step} | {' | '.join(str(count[it]) for it in states)} |")
        # Many tasks are skipped for one reason.
        names: dict[tuple[str, str], list[str]] = {}
        for name, outcome in self.outcomes.items():
            for note in outcome.notes:
                names.setdefault((outcome.state, note), []).append(name)
        lines.append("")
        for (state, note), (first, *others) in names.items():
            more = f" and {len(others)} more" if others else ""
            lines.append(f"- `{first}`{more}, {state}: {note}")
        return "\n".join(lines) + "\n"
