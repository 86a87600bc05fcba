"""What `pack` made, once unpacked: the programs, the tests and the plans."""

from __future__ import annotations

import json
import re
import shlex
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from . import Refusal

# Keys for a plan that does not set them. Four launches give an interval.
PLAN_DEFAULTS = {"repetitions": "4", "timeout": '"60s"'}
QUESTION_LIMIT_S = 120


def ask(command: list[str]) -> subprocess.CompletedProcess[str]:
    """Runs a program that only answers a question."""
    try:
        answer = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=QUESTION_LIMIT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refusal(f"`{shlex.join(command)}` gave no answer: {error}") from error
    if answer.returncode:
        raise Refusal(f"`{shlex.join(command)}` failed: {answer.stderr.strip()}")
    return answer


@dataclass
class Case:
    """A command line of a plan."""

    # The environment and the launcher.
    before: list[str]
    program: str
    flags: list[str]

    @property
    def ranks(self) -> int:
        has_launcher = "-n" in self.before
        return int(self.before[self.before.index("-n") + 1]) if has_launcher else 1

    def command(self, *wrapper: str) -> list[str]:
        return ["env", *self.before, *wrapper, self.program, *self.flags]


@dataclass
class Plan:
    kit: Kit
    path: Path

    @property
    def name(self) -> str:
        """Without the number that gives its place."""
        return re.sub(r"^\d+-", "", self.path.stem)

    @cached_property
    def target(self) -> float | None:
        """The multiple of the floor that its fastest case should keep within."""
        line = r"^# Target: at most (\d+(?:\.\d+)?) times the floor"
        found = re.search(line, self.path.read_text(), re.MULTILINE)
        return float(found[1]) if found else None

    @cached_property
    def file(self) -> Path:
        """A copy with the defaults, and for a baseline a variant for each build."""
        text = self.path.read_text()
        top = re.split(r"^\s*\[\[", text, flags=re.MULTILINE)[0]
        for key, value in PLAN_DEFAULTS.items():
            if not re.search(rf"^\s*{key}\s*=", top, re.MULTILINE):
                text = f"{key} = {value}\n{text}"
        if self.path.parent.name == "baseline":
            for label, folder in (("baseline", "baseline"), ("this", "bin")):
                binary = json.dumps(str(self.kit.folder / folder), ensure_ascii=False)
                text += f'\n[[variant]]\nlabel = "{label}"\nbinary = {binary}\n'
        copy = self.kit.scratch / f"{self.path.parent.name}-{self.path.name}"
        copy.write_text(text)
        return copy

    @cached_property
    def dry_run(self) -> subprocess.CompletedProcess[str]:
        return ask([self.kit.halobench, "sweep", str(self.file), "--dry-run"])

    def cases(self) -> list[Case]:
        """Those that this machine can run."""
        cases = []
        for words in map(shlex.split, self.dry_run.stdout.splitlines()):
            at = next(
                at
                for at, word in enumerate(words)
                if Path(word).parent.parent == self.kit.folder
            )
            # The sweep's `--csv -` comes last.
            cases.append(Case(words[:at], words[at], words[at + 1 : -2]))
        return cases

    def left_out(self) -> list[str]:
        """Why this machine cannot run the others."""
        return re.findall(r"note: (skipping .*)", self.dry_run.stderr)


@dataclass
class Kit:
    folder: Path
    scratch: Path

    @property
    def halobench(self) -> str:
        return str(self.folder / "bin/halobench")

    @property
    def id(self) -> str:
        """The commit, and a checksum of all that was packed."""
        return (self.folder / "id").read_text().strip()

    def plans(self, step: str) -> list[Plan]:
        paths = (self.folder / "plans" / step).glob("*.toml")
        return [Plan(self, path) for path in sorted(paths)]

    def tests(self) -> list[tuple[Path, str]]:
        """The program and the name of each test that needs a GPU."""
        name_part = (self.folder / "tests/filter").read_text().strip()
        return [
            (program, line[: -len(": test")])
            for program in sorted((self.folder / "tests/deps").iterdir())
            for line in ask([str(program), "--list", name_part]).stdout.splitlines()
            if line.endswith(": test")
        ]

    def machine(self) -> str:
        """The host, the GPU and the driver."""
        program = str(self.folder / "bin/jacobi-overdecomp")
        try:
            doctor = ask([program, "--doctor", "--device", "cuda"]).stdout
        except Refusal as error:
            raise Refusal(
                f"{error}\nThis needs a GPU, and the MPI that the programs were built with"
            ) from error
        host = re.search(r"^rank 0 on (.*):$", doctor, re.MULTILINE)
        gpu = re.search(r"GPU \d+, (.*), [^,]* free,", doctor)
        if not (host and gpu):
            raise Refusal(
                f"there is no usable GPU; run this where there is one:\n{doctor}"
            )
        return f"{gpu[1]}, on {host[1]}"
