"""A ReFrame test that passes if `halobench sweep acceptance` accepts the allocation.

    reframe -c acceptance/reframe_test.py -r -J gpus-per-node=4 \\
        -S num_tasks=64 -S num_tasks_per_node=4 -S min_bandwidth=20GB/s

Add `-p ENVIRONMENT` to choose the one whose MPI the programs were built with.
"""

import json
import shlex
from pathlib import Path
from typing import Any

import reframe as rfm
from reframe.core.backends import getlauncher
from reframe.core.builtins import (
    performance_function,
    run_before,
    sanity_function,
    variable,
)
from reframe.core.exceptions import SanityError

OUT = "acceptance"
MOST_LINES_SHOWN = 20


@rfm.simple_test
class HalobenchAcceptance(rfm.RunOnlyRegressionTest):
    descr = "Every rank and link is right, and as fast as its peers"
    # ReFrame wants lists here, and copies them for each instance.
    valid_systems = ["*"]  # noqa: RUF012
    valid_prog_environs = ["*"]  # noqa: RUF012
    sourcesdir = None
    # One rank for each task. With 0, ReFrame takes every idle node.
    num_tasks = 4

    #: The folder of halobench and the benchmarks, if they are not on PATH.
    programs = variable(str, value="")
    #: What starts the ranks, such as "srun --mpi=pmix". By default, the partition's
    #: launcher if that is srun or mpiexec, and otherwise mpirun.
    rank_launcher = variable(str, value="")
    #: The sweep's flags of the same names, such as 20GB/s, 5us, 1.5ms and 10%.
    min_bandwidth = variable(str, value="")
    max_latency = variable(str, value="")
    max_iteration_time = variable(str, value="")
    tolerance = variable(str, value="")
    #: More flags for the sweep, quoted as in a shell.
    sweep_flags = variable(str, value="")

    @run_before("run")
    def set_command(self) -> None:
        of_partition = self.current_partition.launcher_type.registered_name
        usual = {"srun": "srun", "srunalloc": "srun", "mpiexec": "mpiexec"}
        flags = {
            "--out": OUT,
            "--ranks": str(self.num_tasks) if self.num_tasks > 0 else "",
            "--launcher": self.rank_launcher or usual.get(of_partition, ""),
            "--min-bandwidth": self.min_bandwidth,
            "--max-latency": self.max_latency,
            "--max-iteration-time": self.max_iteration_time,
            "--tolerance": self.tolerance,
        }
        words = ["sweep", "acceptance"]
        words += [f"{flag}={value}" for flag, value in flags.items() if value]
        words += shlex.split(self.sweep_flags)

        # The sweep runs once, and starts the ranks itself.
        self.job.launcher = getlauncher("local")()
        program = Path(self.programs).expanduser().absolute() / "halobench"
        self.executable = shlex.quote(str(program)) if self.programs else "halobench"
        self.executable_opts = [shlex.quote(word) for word in words]
        # Under --dont-restage, the sweep would resume and measure nothing.
        self.prerun_cmds += [f"rm -rf {OUT}"]
        self.keep_files += [OUT]
        if self.num_cpus_per_task:
            self.env_vars["SRUN_CPUS_PER_TASK"] = str(self.num_cpus_per_task)

    def summary(self) -> Any:
        try:
            return json.loads(Path(self.stagedir, OUT, "summary.json").read_bytes())
        except (OSError, ValueError):
            stderr = Path(self.stagedir, self.job.stderr).read_text(errors="replace")
            last = "\n".join(stderr.splitlines()[-MOST_LINES_SHOWN:])
            raise SanityError(f"the sweep left no verdict: {last}") from None

    @sanity_function
    def is_accepted(self) -> bool:
        machine = self.summary()["machine"]
        if machine["verdict"] == "accepted":
            return True
        if machine["verdict"] == "rejected":
            headline, lines = "REJECTED", [it["line"] for it in machine["culprits"]]
        else:
            headline, lines = "UNDECIDED", machine["doubts"]
        if (rest := len(lines) - MOST_LINES_SHOWN) > 0:
            lines[MOST_LINES_SHOWN:] = [f"... and {rest} more, in {OUT}/summary.json."]
        raise SanityError(f"{headline}: " + "\n".join(lines))

    def cases(self, benchmark: str) -> list[dict[str, Any]]:
        return [it for it in self.summary()["cases"] if it["benchmark"] == benchmark]

    def links(self, size: int) -> list[dict[str, Any]]:
        """A case for each kind of link, at the smallest message (0) or largest (-1)."""
        cases = self.cases("pingpong")
        chosen = sorted(case["bytes"] for case in cases)[size]
        return [case for case in cases if case["bytes"] == chosen]

    @performance_function("us")
    def iteration_time(self) -> float:
        return max(case["time_us_median"] for case in self.cases("jacobi-overdecomp"))

    @performance_function("us")
    def latency(self) -> float:
        """The median of the slowest kind of link."""
        return max(case["time_us_median"] for case in self.links(0))

    @performance_function("MB/s")
    def bandwidth(self) -> float:
        """The median of the slowest kind of link."""
        return min(case["bandwidth_mb_s_median"] for case in self.links(-1))
