"""`import`: puts a visit's rows among the repository's results."""

from __future__ import annotations

import json
import re
import shutil
from pathlib import Path

from . import Refusal
from .record import DONE, TUNING, Record
from .visit import say


def is_simulated(record: Record) -> bool:
    return any(it.machine.startswith("cuda-sim,") for it in record.outcomes.values())


def merged(file: Path, marker: str, sections: dict[str, str]) -> str:
    """The sections of some tasks, among those that the file has of others."""
    text = file.read_text() if file.exists() else ""
    pieces = re.split(rf"(?m)^{marker} (\d-\S+)\n", text)
    all_sections = {**dict(zip(pieces[1::2], pieces[2::2])), **sections}
    return "".join(f"{marker} {name}\n{it}" for name, it in all_sections.items())


def store_winners(found: Path, file: Path) -> None:
    earlier = json.loads(file.read_text())["winners"] if file.exists() else {}
    winners = {**earlier, **json.loads(found.read_text())["winners"]}
    file.write_text(json.dumps({"winners": winners}, indent=2, sort_keys=True) + "\n")


def store(record: Record, into: Path) -> str:
    """Returns the manual's tables. Only a task that is done replaces what is stored."""
    tables, logs = {}, {}
    try:
        into.mkdir(parents=True, exist_ok=True)
        for name, outcome in record.outcomes.items():
            folder = record.folder / name
            step, plan = name.split("/")[0], folder.name
            if outcome.state != DONE:
                if step == "5-manual":
                    say(f"{plan} is left as it was, since its task is {outcome.state}")
                continue
            if step == "5-manual":
                shutil.copyfile(folder / "sweep/results.csv", into / f"{plan}.csv")
                # The manual shows the plots that are already stored.
                plot = folder / f"sweep/plots/{plan}.svg"
                if plot.exists() and (into / plot.name).exists():
                    shutil.copyfile(plot, into / plot.name)
            if (folder / "table.md").exists():
                tables[name] = f"\n{(folder / 'table.md').read_text()}\n"
            if step in ("4-tuning", "6-profile") and (folder / "log").exists():
                logs[name] = f"{(folder / 'log').read_text(errors='replace')}\n"
        if (record.folder / TUNING).exists():
            store_winners(record.folder / TUNING, into / TUNING)
        if logs:
            (into / "kernels.txt").write_text(merged(into / "kernels.txt", "==", logs))
        text = f"{record.summary()}\n{merged(into / 'visit.md', '##', tables)}"
        (into / "visit.md").write_text(f"# A visit to a GPU\n\n{text}")
    except (OSError, ValueError, KeyError) as error:
        raise Refusal(f"cannot store the results in {into}: {error}") from error
    return text
