"""`import`: puts a visit's rows among the repository's results."""

from __future__ import annotations

import shutil
from pathlib import Path

from . import Refusal
from .record import DONE, TUNING, Record
from .visit import say


def is_simulated(record: Record) -> bool:
    return any(it.machine.startswith("cuda-sim,") for it in record.outcomes.values())


def store(record: Record, into: Path) -> str:
    """Returns the manual's tables. Only a whole, verified plan replaces stored rows."""
    sections, logs = [record.summary()], []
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
                sections.append(f"## {name}\n\n{(folder / 'table.md').read_text()}")
            if step in ("4-tuning", "6-profile") and (folder / "log").exists():
                logs.append(
                    f"== {name}\n{(folder / 'log').read_text(errors='replace')}"
                )
        if (record.folder / TUNING).exists():
            shutil.copyfile(record.folder / TUNING, into / TUNING)
        if logs:
            (into / "kernels.txt").write_text("\n".join(logs))
        text = "\n".join(sections)
        (into / "visit.md").write_text(f"# A visit to a GPU\n\n{text}")
    except OSError as error:
        raise Refusal(f"cannot store the results in {into}: {error}") from error
    return text
