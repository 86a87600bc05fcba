"""A ReFrame test that passes if `halobench sweep acceptance` accepts the allocation.

    reframe -c acceptance/reframe_test.py -r -J gpus-per-node=4 \\
        -S num_tasks=64 -S num_tasks_per_node=4 -S min_bandwidth=20GB/s

Add `-p ENVIRONMENT` to choose the one whose MPI the programs were built with.
"""

import argparse
import copy
import json
import os
import re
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
MAX_LINES_SHOWN = 20

SHELL_WORD = re.compile(r"""(?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+""")
LAUNCHER = re.compile(r"srun|mpirun.*|mpiexec.*|orterun|prterun")
# The sweep gives the number of ranks itself, and reads their output unchanged.
SRUN_CONFLICTS = re.compile(r"-[noel].*|--(ntasks|output|error|label|pty)(=.*)?")
MPIRUN_CONFLICTS = re.compile(r"-l|--?(n|np|(tag|timestamp)-output|prepend-rank)")
# The options of srun that salloc lacks, or takes in another sense.
STEP_OPTIONS = re.compile(
    r"-[EKTWXZiru].*|--(accel-bind|bcast|bcast-exclude|compress|cpu[-_]bind"
    r"|disable-status|epilog|exact|export|het-group|ignore-signals|input"
    r"|kill-on-bad-exit|mpi|msg-timeout|open-mode|overlap|preserve-env|prolog"
    r"|propagate|quit-on-interrupt|relative|resv-ports|send-libs|slurmd-debug"
    r"|task-epilog|task-prolog|threads|treewidth|unbuffered|wait|wait-for-children"
    r"|whole)(=.*)?"
)


def split_launcher(command: str) -> tuple[str, list[str], list[str]]:
    """Finds srun or mpirun in a shell command, such as `nice /usr/bin/srun -v`.

    Returns its name, the words up to it and the words after it, with their quotes.
    The name is empty if the command has no launcher that is known here.
    """
    words = SHELL_WORD.findall(command)
    for count, word in enumerate(words, start=1):
        name = Path(shlex.split(word)[0]).name
        if LAUNCHER.fullmatch(name):
            return name, words[:count], words[count:]
    return "", words, []


def without(unwanted: re.Pattern[str], options: list[str]) -> list[str]:
    """Drops the options that match, and the value that follows one, as in `-n 4`."""
    kept, follows_unwanted = [], False
    for word in options:
        is_value = follows_unwanted and not word.startswith("-")
        follows_unwanted = bool(unwanted.fullmatch(word))
        if not (follows_unwanted or is_value):
            kept.append(word)
    return kept


def absolute(path: str) -> str:
    """The job runs in ReFrame's stage folder, where a relative path leads nowhere."""
    return str(Path(path).expanduser().absolute()) if path else ""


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
    #: launcher with its options if that runs srun, mpirun or mpiexec, and otherwise
    #: mpirun.
    rank_launcher = variable(str, value="")
    #: The sweep's flags of the same names, such as 20GB/s, 5us, 1.5ms and 10%.
    #: The first two also take a limit for each kind of link: within=2us,between=5us.
    min_bandwidth = variable(str, value="")
    max_latency = variable(str, value="")
    max_iteration_time = variable(str, value="")
    tolerance = variable(str, value="")
    #: The sweep's --baseline. A relative path starts where reframe was run.
    baseline = variable(str, value="")
    #: The sweep's --gpus-per-host. By default num_gpus_per_node, or the job's own count.
    gpus_per_host = variable(str, value="")
    #: More flags for the sweep, quoted as in a shell.
    sweep_flags = variable(str, value="")

    # This comes last, to see what a derived test does to the job and its launcher.
    @run_before("run", always_last=True)
    def set_command(self) -> None:
        gpus_per_host = self.gpus_per_host or str(self.num_gpus_per_node or "")
        flags = {
            "--out": OUT,
            "--ranks": str(self.num_tasks) if self.num_tasks > 0 else "",
            "--min-bandwidth": self.min_bandwidth,
            "--max-latency": self.max_latency,
            "--max-iteration-time": self.max_iteration_time,
            "--tolerance": self.tolerance,
            "--baseline": absolute(self.baseline),
            "--gpus-per-host": gpus_per_host,
        }
        program = Path(absolute(self.programs), "halobench")
        words = [str(program), "sweep", "acceptance"]
        words += [f"{flag}={value}" for flag, value in flags.items() if value]
        chosen, more_flags = self.chosen_launcher()
        sweep = shlex.join(words + more_flags)

        name, command, options = self.partition_launcher()
        if chosen:
            name_for_ranks = split_launcher(chosen)[0]
            sweep += f" --launcher={shlex.quote(chosen)}"
        elif name:
            name_for_ranks = name
            # The job's shell expands these words, as it would for any other test.
            quoted = f"$(printf '%q ' {' '.join(command + options)})"
            sweep += f' --launcher="{quoted}"'
        else:
            name_for_ranks = "mpirun"

        # The sweep runs once, and starts the ranks itself.
        self.job.launcher = getlauncher("local")()
        script = "\n".join([*self.task_size_commands(name_for_ranks), f"exec {sweep}"])
        if name == "srun" and not self.has_allocation(options):
            # Otherwise each launch would queue by itself, and might get other nodes.
            self.executable = "salloc"
            self.executable_opts = self.allocation_options(options)
            # salloc refuses a terminal that ReFrame has detached it from.
            self.executable_opts += ["bash", "-c", shlex.quote(script), "</dev/null"]
        else:
            self.executable = "bash"
            self.executable_opts = ["-c", shlex.quote(script)]
        # Under --dont-restage, the sweep would refuse the finished acceptance.
        self.prerun_cmds += [f"rm -rf {OUT}"]
        self.keep_files += [OUT]

    def chosen_launcher(self) -> tuple[str, list[str]]:
        """The launcher that the user named, if any, and the other sweep_flags."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--launcher", nargs="?", default=self.rank_launcher)
        known, others = parser.parse_known_args(shlex.split(self.sweep_flags))
        if known.launcher is None:
            raise ValueError("--launcher in sweep_flags needs a command")
        return known.launcher, others

    def partition_launcher(self) -> tuple[str, list[str], list[str]]:
        """What ReFrame would start the ranks with, less the options the sweep sets."""
        # ReFrame fills in the job only after the hooks have run.
        job = copy.copy(self.job)
        job.num_tasks = self.num_tasks
        job.num_tasks_per_node = self.num_tasks_per_node
        job.num_tasks_per_core = self.num_tasks_per_core
        job.num_tasks_per_socket = self.num_tasks_per_socket
        job.num_cpus_per_task = self.num_cpus_per_task
        job.use_smt = self.use_multithreading
        job.time_limit = self.time_limit or self.current_partition.time_limit
        job.exclusive_access = self.exclusive_access
        job.options = self.resource_options() + job.options
        name, command, options = split_launcher(job.launcher.run_command(job))
        conflicts = SRUN_CONFLICTS if name == "srun" else MPIRUN_CONFLICTS
        return name, command, without(conflicts, options)

    def resource_options(self) -> list[str]:
        """The partition's options for num_gpus_per_node and extra_resources."""
        resources = {**self.current_environ.resources, **self.extra_resources}
        if gpus := self.num_gpus_per_node:
            resources.setdefault("_rfm_gpu", {"num_gpus_per_node": gpus})
        return [
            option
            for name, values in resources.items()
            for option in self.current_partition.get_resource(name, **values)
        ]

    def has_allocation(self, srun_options: list[str]) -> bool:
        return (
            not self.job.scheduler.is_local
            or bool(os.environ.get("SLURM_JOB_ID"))
            or any(option.startswith("--jobid") for option in srun_options)
        )

    def allocation_options(self, srun_options: list[str]) -> list[str]:
        tasks = [f"--ntasks={self.num_tasks}"] if self.num_tasks > 0 else []
        access = SHELL_WORD.findall(" ".join(self.job.sched_access))
        return without(STEP_OPTIONS, access + tasks + srun_options)

    def task_size_commands(self, launcher: str) -> list[str]:
        """Shell commands that let each rank have the cores of one Slurm task."""
        if launcher == "srun":
            # In Slurm 22.05 and 23.02, srun does not inherit this from the job.
            cpus = self.num_cpus_per_task or "$SLURM_CPUS_PER_TASK"
            return [f'[ -z "{cpus}" ] || export SRUN_CPUS_PER_TASK={cpus}']
        if launcher:
            # mpirun starts a daemon on each node, as one task of srun. If that srun
            # read any of these, all the node's ranks would share the cores of one.
            return ["unset SRUN_CPUS_PER_TASK SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK"]
        return []

    def summary(self) -> Any:
        try:
            return json.loads(Path(self.stagedir, OUT, "summary.json").read_bytes())
        except (OSError, ValueError):
            stderr = Path(self.stagedir, self.job.stderr).read_text(errors="replace")
            last = "\n".join(stderr.splitlines()[-MAX_LINES_SHOWN:])
            raise SanityError(f"the sweep left no verdict: {last}") from None

    @sanity_function
    def is_accepted(self) -> bool:
        machine = self.summary()["machine"]
        if machine["verdict"] == "accepted":
            return True
        if machine["verdict"] == "rejected":
            lines = [it["line"] for it in machine["culprits"]]
        else:
            lines = machine["doubts"]
        if (rest := len(lines) - MAX_LINES_SHOWN) > 0:
            lines[MAX_LINES_SHOWN:] = [f"... and {rest} more, in {OUT}/summary.json."]
        # Older releases of halobench write no headline.
        headline = machine.get("headline", f"{machine['verdict'].upper()}: see below.")
        raise SanityError("\n".join([headline, *lines]))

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
