"""Runs commands until a deadline or a signal, and leaves none of their processes."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

# A sweep takes up to 6 s to end a launch that is stuck.
GRACE_S = 8


class OutOfTime(Exception):
    """The visit was stopped, which says nothing about the command that it cut off."""


@dataclass
class Ending:
    # None if it passed its limit.
    status: int | None
    output: str

    def __str__(self) -> str:
        return "it hung" if self.status is None else f"exit status {self.status}"


class Runner:
    def __init__(self, deadline: float, env: dict[str, str]) -> None:
        """`deadline` is on the clock of `time.monotonic`."""
        self.deadline = deadline
        self.env = {**os.environ, **env}
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: self.stop())

    def stop(self) -> None:
        self.deadline = 0

    def is_stopped(self) -> bool:
        return time.monotonic() >= self.deadline

    def run(
        self,
        command: list[str],
        log: Path,
        limit_s: float = float("inf"),
        env: dict[str, str] | None = None,
    ) -> Ending:
        """Adds the command and all that it prints to `log`, and runs it beside that."""
        if self.is_stopped():
            raise OutOfTime
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab", buffering=0) as file:
            file.write(f"$ {shlex.join(command)}\n".encode())
            start = file.tell()
            child = subprocess.Popen(
                command,
                cwd=log.parent,
                env={**self.env, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        limit = time.monotonic() + limit_s
        while child.poll() is None and time.monotonic() < min(limit, self.deadline):
            time.sleep(0.02)
        status = child.poll()
        end_group(child)
        if status is None and self.is_stopped():
            raise OutOfTime
        return Ending(status, log.read_bytes()[start:].decode(errors="replace"))


def end_group(child: subprocess.Popen[bytes]) -> None:
    """A launcher is first given time to end its ranks, which have their own groups."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGTERM)
        limit = time.monotonic() + GRACE_S
        while time.monotonic() < limit:
            child.poll()
            os.killpg(child.pid, 0)
            time.sleep(0.02)
        os.killpg(child.pid, signal.SIGKILL)
