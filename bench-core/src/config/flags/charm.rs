//! Charm++'s runtime options, which begin with a plus.

use std::ffi::OsString;

use crate::{Failure, Result};

/// These set up Charm++'s own launcher, threads and GPU buffers, and change nothing here.
#[rustfmt::skip]
const IGNORED_SWITCHES: [&str; 22] = [
    "++local", "++quiet", "++verbose", "++mpiexec", "+setcpuaffinity", "+showcpuaffinity", "+maffinity",
    "+skip_cpu_topology", "+show_cpu_topology", "+CmiSleepOnIdle", "+CmiSpinOnIdle", "+isomalloc_sync",
    "+no_isomalloc_sync", "+noisomalloc", "+noCMAForZC", "+cma_disable", "+old-scheduler", "+allgpus", "+gpushm",
    "+gpunopeer", "+gpupool", "+gpuipcdirect",
];
/// The same, of those that take a value.
#[rustfmt::skip]
const IGNORED_SETTINGS: [&str; 13] = [
    "++nodelist", "++remote-shell", "+pemap", "+pemapfile", "+commap", "+excludecore", "+mempol", "+memnodemap",
    "+stacksize", "+gpumap", "+gpucommbuffer", "+gpuipceventpool", "+gpulbbuffer",
];

/// An option's name, and the value that `+p4` or `+ppn=4` joins to it.
fn split(option: &str) -> (&str, Option<&str>) {
    let name = option.trim_end_matches(|c: char| c.is_ascii_digit());
    match option.split_once('=') {
        Some((name, value)) => (name, Some(value)),
        None => (name, (name != option).then(|| &option[name.len()..])),
    }
}

/// Rewrites them as long flags. Also returns those that it left out.
pub(crate) fn translate(
    command: &clap::Command,
    args: Vec<OsString>,
) -> Result<(Vec<OsString>, Vec<String>)> {
    let takes_value = |flag: &OsString| {
        let named = |arg: &&clap::Arg| {
            arg.get_long().is_some_and(|long| *flag == *format!("--{long}"))
                || arg.get_short().is_some_and(|short| *flag == *format!("-{short}"))
        };
        // A value that must be joined by `=` is never the next word.
        let found = command.get_arguments().find(named);
        found.is_some_and(|arg| arg.get_action().takes_values() && !arg.is_require_equals_set())
    };
    let (mut translated, mut ignored, mut unknown) = (Vec::<OsString>::new(), Vec::new(), Vec::new());
    let mut args = args.into_iter().peekable();
    while let Some(arg) = args.next() {
        let is_value = translated.last().is_none_or(takes_value);
        let Some(text) = arg.to_str().filter(|text| text.starts_with('+') && !is_value) else {
            translated.push(arg);
            continue;
        };
        let (name, joined_value) = split(text);
        let flag = match name {
            "+p" | "+pe" | "++p" => "--total-pes",
            "+ppn" | "++ppn" => "--pes",
            "+balancer" => "--balancer",
            _ if IGNORED_SWITCHES.contains(&text) || IGNORED_SETTINGS.contains(&name) => {
                if joined_value.is_none() && IGNORED_SETTINGS.contains(&name) {
                    args.next_if(|next| !matches!(next.as_encoded_bytes().first(), Some(b'+' | b'-')));
                }
                ignored.push(name.to_owned());
                continue;
            }
            // It may be a typing error, or change the experiment as `+LBPeriod` would.
            _ => {
                unknown.push(text.to_owned());
                continue;
            }
        };
        if !takes_value(&flag.into()) {
            let remedy = if flag == "--pes" && takes_value(&"--total-pes".into()) {
                "give the job's PEs with +p"
            } else {
                "drop it"
            };
            return Err(Failure::Usage(format!("this program does not take {name}; {remedy}")));
        }
        translated.push(flag.into());
        translated.extend(joined_value.map(Into::into));
    }
    match unknown.as_slice() {
        [] => Ok((translated, ignored)),
        [one] => Err(Failure::Usage(format!("{one} is not a Charm++ option that is known here; drop it"))),
        all => Err(Failure::Usage(format!(
            "{} are not Charm++ options that are known here; drop them",
            all.join(", ")
        ))),
    }
}
