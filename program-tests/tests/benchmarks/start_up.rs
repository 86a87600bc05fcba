//! The start of a job under a batch system, and its output's end.

use test_support::{Launch, Need, need, program};

use crate::{SMALL, host, overdecomp, small_digest, stand_ins};

/// What `srun --pty bash` leaves in the shell's environment.
fn in_slurm_shell(launch: Launch, tasks: &str) -> Launch {
    let step = "SLURM_JOBID=7 SLURM_NODELIST=localhost SLURM_STEP_ID=0 SLURM_STEPID=0 SLURM_PROCID=0";
    let variables = step.split(' ').filter_map(|pair| pair.split_once('='));
    variables.fold(launch, |launch, (name, value)| launch.env(name, value)).env("SLURM_STEP_NUM_TASKS", tasks)
}

#[test]
fn the_shell_of_a_slurm_step_is_no_launcher() {
    in_slurm_shell(overdecomp("--help"), "1").exits(0).says(&["Examples:"]);
    in_slurm_shell(overdecomp("--version"), "1").exits(0).says(&["(commit "]);
    assert_eq!(in_slurm_shell(host(&format!("{SMALL} -a")), "1").passes().text("digest"), small_digest());

    // `script` gives the shell a terminal, and -m turns on job control, as in an interactive shell.
    let command = format!(r#""$0" --device host {SMALL} -a --csv -"#);
    for line in [format!("{command}; exit $?"), format!(r#"rows=$({command}) && echo "$rows""#)] {
        let typed = Launch::new("script", "--quiet --return /dev/null --command")
            .arg(format!("bash -mc '{line}' '{}'", program("jacobi-overdecomp").display()))
            .env("SLURM_PTY_PORT", "9")
            .env("PMIX_RANK", "0")
            .env("PMIX_NAMESPACE", "slurm.pmix.7.0");
        in_slurm_shell(typed, "4").exits(0).says(&[&small_digest()]);
    }
}

#[test]
fn a_rank_that_stops_before_mpi_starts_ends_the_job() {
    need!(Need::Mpi);
    let stop_rank_1 = r#"[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" != 1 ] || kill -STOP $$; exec "$0" "$@""#;
    let ran =
        host(SMALL).ranks(2).wrapped(&["sh", "-c", stop_rank_1]).env("HALOBENCH_START_UP_LIMIT", "1s").run();
    // MPICH's launcher mixes the status with that of the rank which it kills.
    assert!(ran.status != Some(0), "{ran}");
    ran.says(&["waited 1s for the other ranks in MPI_Init", "HALOBENCH_START_UP_LIMIT=10m"]);
    host(SMALL)
        .env("HALOBENCH_START_UP_LIMIT", "soon")
        .exits(2)
        .says(&["HALOBENCH_START_UP_LIMIT", "with its unit"]);
}

#[test]
fn a_rank_that_stops_later_in_the_start_ends_the_job() {
    need!(Need::Mpi);
    let folder = tempfile::tempdir().unwrap();
    let launch =
        stand_ins::preloaded(host(&format!("{SMALL} --timeout 1s")), &stand_ins::build("mpi", folder.path()));
    // The limit must also cover MPI_Init, on a busy machine too.
    let launch = launch.ranks(2).env("HALOBENCH_START_UP_LIMIT", "4s");
    let stops = [("MPI_Iallgather", "to read their flags"), ("MPI_Irecv", "while trying the transports")];
    let children = stops.map(|(function, _)| launch.clone().env("STAND_IN_STOP_IN", function).spawn());
    for (child, (_, place)) in children.into_iter().zip(stops) {
        let ran = launch.finish(child);
        assert_eq!(ran.says(&[&format!("waited 4s for the other ranks {place}")]).status, Some(4), "{ran}");
    }
}

#[test]
fn output_that_cannot_be_written_fails_the_run_but_a_closed_pipe_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let redirected = |flags: &str, shell: &str| host(flags).wrapped(&["bash", "-c", shell]).within(&folder);
    let to_full = r#""$0" "$@" >/dev/full"#;
    let run = format!("{SMALL} -a --csv rows.csv");
    for flags in
        [run.as_str(), "--help", "--doctor", "--completions bash", "-W 8 -H 8 -w 4 -h 4 -i 2 -a --simulate 2"]
    {
        let ran = redirected(flags, to_full).exits(1);
        assert_eq!(
            ran.says(&["No space left"]).stderr.matches("cannot print the results").count(),
            1,
            "{ran}"
        );
    }
    assert!(std::fs::read_to_string(folder.path().join("rows.csv")).unwrap().contains(&small_digest()));
    // A wrong value is the graver news.
    redirected(&format!("{SMALL} -a --fault corrupt:0@3"), to_full).exits(3);

    // The pipe's only reader has ended before the program starts.
    let ran = redirected(&run, r#"exec 3> >(:); wait $!; "$0" "$@" >&3"#).exits(0);
    assert!(!ran.stderr.contains("error"), "{ran}");
}
