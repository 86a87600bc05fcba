//! Whether a launcher started this process as a rank, going by the variables that launchers set.

use nix::unistd::{getpid, getsid};

/// Each launcher's variable for the number of processes that it started. Slurm's is last, since a launcher
/// that runs inside a Slurm step passes the step's variables on.
const SIZES: [&str; 6] = [
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "PALS_LOCAL_SIZE",
    "FLUX_JOB_SIZE",
    "SLURM_STEP_NUM_TASKS",
];
/// Variables of launchers other than `srun`. `MPI_LOCALNRANKS` is from MPICH's `mpiexec`.
const OTHER_LAUNCHERS: [&str; 7] = [
    "OMPI_COMM_WORLD_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_SIZE",
    "PALS_LOCAL_SIZE",
    "PALS_RANKID",
    "ALPS_APP_PE",
    "FLUX_JOB_SIZE",
];
/// Signs of a process manager that MPI can talk to, which may be Slurm's.
const MANAGER_SIGNS: [&str; 5] = ["PMIX_RANK", "PMI_SIZE", "PMI_RANK", "PMI_FD", "PMI_PORT"];

#[derive(Debug, PartialEq)]
pub(super) struct Launch {
    /// How many the launcher started, if it says.
    pub processes: Option<usize>,
}

pub(super) fn find() -> Option<Launch> {
    judge(|name| std::env::var(name).ok(), is_job_of_a_terminal)
}

/// A task of `srun` has no terminal, or under `--pty` leads the terminal's session. Its process group would
/// tell nothing, since a shell runs `$(...)` and `<(...)` in its own.
fn is_job_of_a_terminal() -> bool {
    std::fs::File::open("/dev/tty").is_ok() && getsid(None).is_ok_and(|session| session != getpid())
}

fn judge(
    variable: impl Fn(&str) -> Option<String>,
    is_job_of_a_terminal: impl Fn() -> bool,
) -> Option<Launch> {
    let any = |names: &[&str]| names.iter().any(|name| variable(name).is_some());
    let processes = SIZES.iter().find_map(|name| variable(name)?.parse().ok());
    let has_other_launcher =
        any(&OTHER_LAUNCHERS) || variable("PMIX_NAMESPACE").is_some_and(|job| !job.starts_with("slurm."));
    // The step's one task here is the shell. Its variables are inherited, but its place in the job is not.
    let is_typed_at_srun_shell = || any(&["SLURM_PTY_PORT"]) && is_job_of_a_terminal();
    // With no process manager, MPI may still reach Slurm through a library. One task has no need to try,
    // and Open MPI aborts if it cannot.
    let is_task = any(&MANAGER_SIGNS) || processes.is_some_and(|processes| processes > 1);
    (has_other_launcher || is_task && !is_typed_at_srun_shell()).then_some(Launch { processes })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launched(variables: &str, typed: bool) -> Option<Option<usize>> {
        let value = |name: &str| {
            variables.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()))
        };
        judge(value, || typed).map(|launch| launch.processes)
    }

    #[test]
    fn a_slurm_shell_is_no_launcher_but_what_it_starts_is() {
        const SHELL: &str = "SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=9";
        const PMIX: &str = "PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0";
        assert_eq!(launched("", true), None);
        assert_eq!(launched("SLURM_STEP_NUM_TASKS=1", false), None);
        for manager in ["", PMIX, "PMI_FD=5 PMI_SIZE=4"] {
            assert_eq!(launched(&format!("{SHELL} {manager}"), true), None);
            // An `srun` from that shell passes SLURM_PTY_PORT on to its tasks.
            assert_eq!(launched(&format!("{SHELL} {manager}"), false), Some(Some(4)));
        }
        assert_eq!(launched(&format!("SLURM_STEP_NUM_TASKS=1 {PMIX}"), false), Some(Some(1)));
        assert_eq!(launched(&format!("{SHELL} OMPI_COMM_WORLD_SIZE=2"), true), Some(Some(2)));
        assert_eq!(launched(&format!("{SHELL} PMI_SIZE=3 MPI_LOCALNRANKS=3"), true), Some(Some(3)));
        assert_eq!(launched("PMIX_RANK=1 PMIX_NAMESPACE=prterun-a-1@1 SLURM_PTY_PORT=9", true), Some(None));
    }
}
