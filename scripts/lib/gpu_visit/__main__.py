"""The command line of `run`, `import` and `tables`."""

from __future__ import annotations

import argparse
import math
import re
import sys
import tempfile
import time
from pathlib import Path

from . import Refusal, archive, store, tables, visit
from .kit import Kit
from .record import Record

# The folder of the script: `scripts` in a checkout, and else the unpacked archive.
HOME = Path(__file__).resolve().parents[2]
RESULTS = "gpu-results.tar.gz"


def duration(text: str) -> float:
    units = {"s": 1, "m": 60, "h": 3600}
    if not re.fullmatch(r"(\d+[smh])+", text):
        raise argparse.ArgumentTypeError("expected a time such as 90s, 9m30s or 1h")
    return sum(int(n) * units[unit] for n, unit in re.findall(r"(\d+)(.)", text))


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError("expected a whole number from 1")
    return int(text)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="gpu-visit")
    commands = top.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        epilog="Exit status: 0 all is done or skipped, 1 it could not run, 2 bad usage,"
        " 3 a task failed, 4 tasks are left and the same command resumes.",
    )
    run.add_argument(
        "tasks",
        nargs="*",
        metavar="TASK",
        help="only the tasks whose names begin so, such as 1 or 5-manual/deep",
    )
    run.add_argument(
        "--deadline",
        type=duration,
        default=math.inf,
        metavar="TIME",
        help="stop after this long, such as 9m30s; stopping may take 10 s more",
    )
    run.add_argument(
        "--results",
        type=Path,
        default=Path(RESULTS),
        metavar="FILE",
        help=f"the archive to write, and to resume if it exists (default: {RESULTS})",
    )
    run.add_argument(
        "--resume",
        type=Path,
        metavar="FILE",
        help="go on from this archive, unless that of --results exists",
    )
    run.add_argument(
        "--pack",
        type=Path,
        metavar="FILE",
        help="what `pack` wrote (default: the folder of this script, if it came from"
        " there, and else out/gpu-visit.tar.xz)",
    )
    run.add_argument(
        "--jobs",
        type=positive,
        default=visit.default_jobs(),
        metavar="N",
        help="the tasks of step 3 that run at once (default: one for every 4 cores)",
    )
    run.add_argument(
        "--dry-run",
        action="store_true",
        help="list the tasks with their launches and estimated times; needs no GPU",
    )
    storing = commands.add_parser("import")
    storing.add_argument("results", type=Path, metavar="FILE", help="what `run` wrote")
    storing.add_argument(
        "--into", type=Path, metavar="DIR", help="default: results/cuda of the checkout"
    )
    printing = commands.add_parser("tables")
    printing.add_argument("halobench")
    printing.add_argument("rows", type=Path)
    return top


def find_kit(pack: Path | None, scratch: Path) -> Kit:
    if not pack and (HOME / "id").exists():
        return Kit(HOME, scratch)
    pack = pack or HOME.parent / "out/gpu-visit.tar.xz"
    if not pack.exists():
        raise Refusal(f"there is no {pack}; `scripts/gpu-visit pack` makes it")
    archive.unpack(pack, scratch)
    if not (scratch / "gpu-visit/id").exists():
        raise Refusal(f"{pack} holds no programs; name an archive that `pack` wrote")
    return Kit(scratch / "gpu-visit", scratch)


def run(args: argparse.Namespace, scratch: Path) -> int:
    deadline = time.monotonic() + args.deadline
    kit = find_kit(args.pack, scratch)
    if args.dry_run:
        return visit.dry_run(kit, args.tasks, args.jobs)
    earlier = args.results if args.results.exists() else args.resume
    return visit.run(kit, args.results, earlier, args.tasks, deadline, args.jobs)


def import_results(args: argparse.Namespace, scratch: Path) -> int:
    record = Record.read(args.results, scratch)
    if not args.into and (HOME / "id").exists():
        raise Refusal("this is no checkout, so name a folder with --into")
    if not args.into and store.is_simulated(record):
        raise Refusal(
            "these times are cuda-sim's and mean nothing, so they do not go into"
            " results/cuda; name another folder with --into"
        )
    print(store.store(record, args.into or HOME.parent / "results/cuda"))
    return 0


def main() -> int:
    args = parser().parse_args()
    try:
        if args.command == "tables":
            print(tables.table(tables.measure(args.halobench, args.rows)))
            return 0
        with tempfile.TemporaryDirectory(prefix="gpu-visit.") as scratch:
            command = run if args.command == "run" else import_results
            return command(args, Path(scratch).resolve())
    except (Refusal, OSError) as error:
        visit.say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
