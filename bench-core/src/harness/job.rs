//! A job's start and its ends. Any rank's failure is the job's exit status, in bounded time.

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use clap::{Arg, ArgAction, Parser, value_parser};
use device_buffer::{Background, Config, Device, Endpoint, Error, Rank, World, deadline};
use nix::sys::signal::{SigHandler, Signal, signal};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Watchdog;
use super::identity::version;
use crate::options::{charm, time};
use crate::{Failure, Result};

/// Ranks that are creating a GPU context, or loading from a busy file system, cannot answer yet.
const START_UP_LIMIT: Duration = Duration::from_secs(120);
/// It takes the place of that limit. A flag could not, since MPI starts before the flags are read.
const START_UP_VARIABLE: &str = "HALOBENCH_START_UP_LIMIT";
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(20);
const ACCOUNTING_LIMIT: Duration = Duration::from_millis(500);

/// Held for good by the first thread that fails, so that only the first cause is shown.
static FAILING: Mutex<()> = Mutex::new(());

/// This process as one rank of a job.
pub struct Job {
    /// The ranks.
    pub world: World,
    /// The binary's name.
    pub name: String,
    pub(super) args: Vec<OsString>,
    start_up_limit: Duration,
    stdout_is_taken: AtomicBool,
    /// Set once a result could not be printed.
    lost_output: AtomicBool,
}

fn write_line(mut to: impl Write, text: &str) -> std::io::Result<()> {
    to.write_all(format!("{text}\n").as_bytes()).and_then(|()| to.flush())
}

/// Writes a message to standard error. If that fails, there is nowhere left to say so.
fn complain(text: &str) {
    let _ = write_line(std::io::stderr(), text);
}

fn start_up_limit() -> Result<Duration> {
    let Some(text) = std::env::var_os(START_UP_VARIABLE) else { return Ok(START_UP_LIMIT) };
    time(&text.to_string_lossy())
        .map_err(|why| Failure::Usage(format!("{START_UP_VARIABLE} is {text:?}: {why}")))
}

fn start_up_timeout(limit: Duration, place: &str) -> Failure {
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
        alone.abort(failure.status().into())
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
        let name = command.get_name().to_owned();
        let joined = start_up_limit().and_then(|limit| Ok((join(&name, limit)?, limit)));
        let (world, start_up_limit) = joined.unwrap_or_else(|failure| {
            complain(&format!("{name}: error: {failure}"));
            std::process::exit(failure.status().into())
        });
        let job = Self {
            world,
            name,
            args: std::env::args_os().collect(),
            start_up_limit,
            stdout_is_taken: AtomicBool::new(false),
            lost_output: AtomicBool::new(false),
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
            job.exit(0);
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
            complain(&format!("{prefix}{}", Failure::internal(format!("{}{place}", message.unwrap_or("?")))));
            world.abort(1)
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
        self.stdout_is_taken.store(true, Relaxed);
    }

    /// Prints a result, on rank 0. If that fails, the run goes on to write its files, and then exits with 1.
    pub fn say(&self, text: &str) {
        let written = match (self.is_root(), self.stdout_is_taken.load(Relaxed)) {
            (true, false) => write_line(std::io::stdout(), text),
            (true, true) => write_line(std::io::stderr(), text),
            (false, _) => Ok(()),
        };
        // A reader that has seen enough, such as `head`, is no failure.
        if let Some(error) = written.err().filter(|error| error.kind() != ErrorKind::BrokenPipe)
            && !self.lost_output.swap(true, Relaxed)
        {
            complain(&format!(
                "{}: error: cannot print the results: {error}; send the output elsewhere",
                self.name
            ));
        }
    }

    /// Prints a warning, on rank 0.
    pub fn warn(&self, text: &str) {
        if self.is_root() {
            complain(&format!("warning: {text}"));
        }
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

    fn exit(&self, status: u8) -> ! {
        std::process::exit(self.finalize(status).into())
    }

    /// Returns the exit status. All is said and written by now, but `MPI_Finalize` has no deadline, and
    /// MPICH 4.0's can hang over TCP.
    fn finalize(&self, status: u8) -> u8 {
        let status = status.max(self.lost_output.load(Relaxed).into());
        let _watchdog = Watchdog::start(SHUTDOWN_LIMIT, move || {
            complain(&format!(
                "warning: MPI did not shut down in {SHUTDOWN_LIMIT:?}; the output is complete"
            ));
            World::solo().abort(status.into())
        });
        self.world.clone().finalize();
        status
    }

    fn fail(&self, failure: &Failure, postscript: &str) -> ! {
        complain(&format!("{}{failure}{postscript}", self.prefix()));
        self.world.abort(failure.status().into())
    }

    /// Ends the job with `failure` if the watchdog goes unfed for `limit`.
    pub fn watch(&self, limit: Duration, failure: Failure) -> Watchdog {
        let (world, prefix) = (self.world.clone(), self.prefix());
        Watchdog::start(limit, move || {
            let _first = FAILING.lock();
            complain(&format!("{prefix}{failure}"));
            world.abort(failure.status().into())
        })
    }

    /// Opens an endpoint and keeps it answering, or gives the reason why the ranks cannot. Collective.
    pub fn connect(&self, device: &Device, config: Config) -> Result<Connected<'_>> {
        let timeout = |limit| start_up_timeout(limit, "while trying the transports");
        let limit = self.start_up_limit.max(config.timeout);
        let watchdog = self.watch(limit, timeout(limit));
        let endpoint = Endpoint::new(&self.world, device, config);
        drop(watchdog);
        if let Err(Error::Timeout(limit)) = endpoint {
            // The ranks that are missing cannot agree to this.
            self.fail(&timeout(limit), "");
        }
        let endpoint = endpoint?;
        let background = (self.world.size() > 1).then(|| endpoint.answer_in_background()).transpose()?;
        Ok(Connected { job: self, _background: background, endpoint })
    }

    /// As [`connect`](Self::connect), but the reason ends the job.
    pub fn agree_to_connect(&self, device: &Device, config: Config) -> Connected<'_> {
        // The ranks fail alike, so only a failure needs to be agreed on.
        self.connect(device, config).unwrap_or_else(|failure| self.agree(Err(failure)))
    }

    /// Ends a job in which nothing failed to run. Collective.
    pub fn finish(self, status: u8) -> ExitCode {
        self.finalize(status).into()
    }
}

/// A job with an endpoint. Its collective calls wait for as long as the other ranks are alive.
pub struct Connected<'job> {
    /// The job.
    pub job: &'job Job,
    _background: Option<Background>,
    /// This rank's endpoint.
    pub endpoint: Endpoint,
}

impl Connected<'_> {
    /// Returns when every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        Ok(self.job.world.barrier(&mut self.endpoint.patience())?)
    }

    /// Every rank's value, on every rank.
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        Ok(self.job.world.all_gather(value, &mut self.endpoint.patience())?)
    }

    /// Every rank's value on rank 0, and nothing on the others.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        Ok(self.job.world.gather(value, &mut self.endpoint.patience())?)
    }

    /// Fails if a peer has been lost. For long work that otherwise never waits.
    pub fn look_around(&self) -> Result<()> {
        self.endpoint.keep_watch();
        Ok(self.endpoint.patience()()?)
    }

    /// The value, or else the end of the whole job. Any thread may call it.
    pub fn or_fail<T>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|failure| {
            let _first = FAILING.lock();
            let ledger = if matches!(failure, Failure::PeerLost(_)) { self.account() } else { String::new() };
            self.job.fail(&failure, &ledger)
        })
    }

    /// Gives up every peer, and says what became of each operation.
    fn account(&self) -> String {
        for rank in 0..self.job.world.size() as u32 {
            let _ = self.endpoint.purge(Rank(rank), None);
        }
        let (start, mut wait) = (Instant::now(), self.endpoint.patience());
        loop {
            let _ = wait();
            let stats = self.endpoint.stats();
            let open = stats.posted - stats.done - stats.failed - stats.cancelled;
            if open == 0 || start.elapsed() > ACCOUNTING_LIMIT {
                let held = if open > 0 { format!(" + {open} held by the device") } else { String::new() };
                return format!(
                    "\noperations: {} posted = {} done + {} failed + {} cancelled{held}",
                    stats.posted, stats.done, stats.failed, stats.cancelled
                );
            }
        }
    }
}
