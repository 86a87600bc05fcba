//! A job's start and its ends. Any rank's failure is the job's exit status, in bounded time.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use bench_schema::Status;
use clap::{Arg, ArgAction, Parser, value_parser};
use device_buffer::{Error, Rank, World, deadline};
use nix::sys::signal::{SigHandler, Signal, signal};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::watchdog::Watchdog;
use crate::config::flags::{charm, help, time};
use crate::output::{Console, complain, version};
use crate::{Failure, Result};

/// Ranks that are creating a GPU context, or loading from a busy file system, cannot answer yet.
const START_UP_LIMIT: Duration = Duration::from_secs(120);
/// It takes the place of that limit. A flag could not, since MPI starts before the flags are read.
const START_UP_VARIABLE: &str = "HALOBENCH_START_UP_LIMIT";
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(20);

/// Held for good by the first thread that fails, so that only the first cause is shown.
pub(super) static FAILING: Mutex<()> = Mutex::new(());

/// This process as one rank of a job.
pub struct Job {
    /// The ranks.
    pub world: World,
    /// The binary's name.
    pub name: String,
    pub(super) args: Vec<OsString>,
    pub(super) start_up_limit: Duration,
    pub(super) console: Console,
}

fn start_up_limit() -> Result<Duration> {
    let Some(text) = std::env::var_os(START_UP_VARIABLE) else { return Ok(START_UP_LIMIT) };
    time(&text.to_string_lossy())
        .map_err(|why| Failure::Usage(format!("{START_UP_VARIABLE} is {text:?}: {why}")))
}

pub(super) fn start_up_timeout(limit: Duration, place: &str) -> Failure {
    Failure::PeerLost(format!(
        "waited {} for the other ranks {place}; check that each of them started and is running, or give them \
         longer, as in {START_UP_VARIABLE}=10m",
        humantime::format_duration(limit)
    ))
}

/// Joins the launcher's job. `MPI_Init` waits for every rank, for ever if one is stopped or stuck.
fn join(name: &str, limit: Duration) -> Result<World> {
    let alone = World::solo();
    let prefix = format!("{name}: error in process {} on {}: ", std::process::id(), alone.host_name());
    let _watchdog = Watchdog::start(limit, move || {
        let failure = start_up_timeout(limit, "in MPI_Init");
        complain(&format!("{prefix}{failure}"));
        alone.abort(failure.status() as i32)
    });
    Ok(World::launch()?)
}

impl Job {
    /// Joins the job and parses the command line. For `--help` and the like, and for errors, it exits.
    pub fn start<Cli: Parser>() -> (Self, Cli) {
        // Past `ulimit -f`, a write then fails with an error that can be explained.
        // SAFETY: no handler is installed.
        let _ = unsafe { signal(Signal::SIGXFSZ, SigHandler::SigIgn) };
        let completions = Arg::new("completions")
            .long("completions")
            .value_name("SHELL")
            .value_parser(value_parser!(clap_complete::Shell))
            .help("Print completions for a shell");
        // In Charm++'s 2D programs, -h is the block height.
        let letter = Cli::command().get_arguments().all(|arg| arg.get_short() != Some('h')).then_some('h');
        let help = Arg::new("help").short(letter).long("help").action(ArgAction::Help).help("Print help");
        let mut command =
            Cli::command().version(version()).disable_help_flag(true).next_help_heading("Options");
        command = command.next_help_heading(None).arg(completions).arg(help).max_term_width(110);
        command = help::arrange(command);
        let name = command.get_name().to_owned();
        let joined = start_up_limit().and_then(|limit| Ok((join(&name, limit)?, limit)));
        let (world, start_up_limit) = joined.unwrap_or_else(|failure| {
            complain(&format!("{name}: error: {failure}"));
            std::process::exit(failure.status() as i32)
        });
        let job = Self {
            console: Console::new(&name, world.rank() == Rank(0)),
            world,
            name,
            args: std::env::args_os().collect(),
            start_up_limit,
        };
        job.end_on_panic();

        command.build();
        let (args, ignored) = job.agree(charm::translate(&command, job.args.clone()));
        let parsed = command.try_get_matches_from_mut(args);
        let text = match &parsed {
            Ok(matches) => matches.get_one::<clap_complete::Shell>("completions").map(|&shell| {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut command, &job.name, &mut script);
                String::from_utf8_lossy(&script).into_owned()
            }),
            Err(error) => (!error.use_stderr()).then(|| error.to_string()),
        };
        // If any rank is only asked to print, none may go on and wait for it.
        if let Some(text) = job.all_gather(&text).iter().flatten().next() {
            job.say(text.trim_end());
            job.exit(Status::Success);
        }
        let usage = |error: clap::Error| {
            Failure::Usage(error.to_string().trim_start_matches("error: ").trim_end().into())
        };
        let matches = job.agree(parsed.map_err(usage));
        if !ignored.is_empty() {
            job.warn(&format!(
                "ignoring {}: they configure Charm++'s own runtime and have no effect here; to bind ranks to \
                 cores or GPUs, use the launcher",
                ignored.join(" ")
            ));
        }
        let cli =
            job.agree(Cli::from_arg_matches(&matches).map_err(|error| Failure::Usage(error.to_string())));
        (job, cli)
    }

    /// Unwinding would leave the other ranks waiting, so a panic on any thread ends the job.
    fn end_on_panic(&self) {
        let (world, prefix) = (self.world.clone(), self.prefix());
        std::panic::set_hook(Box::new(move |panic| {
            let payload = panic.payload();
            let message = payload
                .downcast_ref::<&str>()
                .copied()
                .or(payload.downcast_ref::<String>().map(String::as_str));
            let place = panic
                .location()
                .map(|place| format!(" ({}:{})", place.file(), place.line()))
                .unwrap_or_default();
            // A kernel cannot return a failure, so it panics with one if the fault is not ours.
            let internal = Failure::internal(format!("{}{place}", message.unwrap_or("?")));
            complain(&format!("{prefix}{}", payload.downcast_ref().unwrap_or(&internal)));
            world.abort(Status::CouldNotRun as i32)
        }));
    }

    fn prefix(&self) -> String {
        match self.world.size() {
            1 => format!("{}: error: ", self.name),
            _ => format!("{}: error on rank {} ({}): ", self.name, self.world.rank(), self.world.host_name()),
        }
    }

    /// Whether this is the rank that speaks for the job.
    pub fn is_root(&self) -> bool {
        self.world.rank() == Rank(0)
    }

    /// Leaves standard output to the CSV. What would have gone there goes to standard error.
    pub fn reserve_stdout(&self) {
        self.console.reserve_stdout();
    }

    /// Prints a result, on rank 0. If that fails, the run goes on to write its files, and then exits with 1.
    pub fn say(&self, text: &str) {
        self.console.say(text);
    }

    /// Prints a warning, on rank 0.
    pub fn warn(&self, text: &str) {
        self.console.warn(text);
    }

    /// Every rank's value, before there is an endpoint.
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Vec<T> {
        self.or_fail(self.world.all_gather(value, &mut deadline(self.start_up_limit)).map_err(|error| {
            match error {
                Error::Timeout(limit) => {
                    start_up_timeout(limit, "to read their flags and set up their devices")
                }
                error => error.into(),
            }
        }))
    }

    /// The value if every rank has one. Otherwise the first failure is shown once, and all exit.
    /// Only for use while there is no endpoint.
    pub fn agree<T>(&self, result: Result<T>) -> T {
        let failures =
            self.all_gather(&result.as_ref().err().map(|failure| (failure.clone(), self.prefix())));
        let Some((failure, prefix)) = failures.iter().flatten().next() else {
            return self.or_fail(result);
        };
        let everywhere =
            failures.iter().all(|other| other.as_ref().is_some_and(|(other, _)| other == failure));
        if self.is_root() {
            let prefix = if everywhere { format!("{}: error: ", self.name) } else { prefix.clone() };
            complain(&format!("{prefix}{failure}"));
        }
        self.exit(failure.status())
    }

    /// The value, or else the end of the whole job, whatever the other ranks are doing.
    pub fn or_fail<T>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|failure| self.fail(&failure, ""))
    }

    fn exit(&self, status: Status) -> ! {
        std::process::exit(self.finalize(status).into())
    }

    /// Returns the exit status. All is said and written by now, but `MPI_Finalize` has no deadline, and
    /// MPICH 4.0's can hang over TCP.
    fn finalize(&self, status: Status) -> u8 {
        let status = (status as u8).max(self.console.has_lost_output().into());
        let _watchdog = Watchdog::start(SHUTDOWN_LIMIT, move || {
            complain(&format!(
                "warning: MPI did not shut down in {SHUTDOWN_LIMIT:?}; the output is complete"
            ));
            World::solo().abort(status.into())
        });
        // UCX warns on standard output of a control message that came after its endpoint had closed.
        self.console.keeping_csv_clean(|| self.world.clone().finalize());
        status
    }

    pub(super) fn fail(&self, failure: &Failure, postscript: &str) -> ! {
        complain(&format!("{}{failure}{postscript}", self.prefix()));
        self.world.abort(failure.status() as i32)
    }

    /// Ends the job with `failure` if the watchdog goes unfed for `limit`.
    pub fn watch(&self, limit: Duration, failure: Failure) -> Watchdog {
        let (world, prefix) = (self.world.clone(), self.prefix());
        Watchdog::start(limit, move || {
            let _first = FAILING.lock();
            complain(&format!("{prefix}{failure}"));
            world.abort(failure.status() as i32)
        })
    }

    /// Ends a job in which nothing failed to run. Collective.
    pub fn finish(self, status: Status) -> ExitCode {
        self.finalize(status).into()
    }
}
