//! Charm++'s runtime options, which begin with a plus.

use std::ffi::OsString;

use crate::{Failure, Result};

/// These set up Charm++'s own runtime, and change nothing here. `true` marks those with a value.
const IGNORED: [(&str, bool); 7] = [
    ("++local", false),
    ("++quiet", false),
    ("+setcpuaffinity", false),
    ("+gpushm", false),
    ("+gpunopeer", false),
    ("+pemap", true),
    ("+commap", true),
];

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
        command.get_arguments().find(named).is_some_and(|arg| arg.get_action().takes_values())
    };
    let (mut translated, mut ignored) = (Vec::<OsString>::new(), Vec::new());
    let mut args = args.into_iter();
    while let Some(arg) = args.next() {
        let is_value = translated.last().is_none_or(takes_value);
        let Some(text) = arg.to_str().filter(|text| text.starts_with('+') && !is_value) else {
            translated.push(arg);
            continue;
        };
        let name = text.trim_end_matches(|c: char| c.is_ascii_digit());
        let flag = match (name, IGNORED.iter().find(|(option, _)| *option == text)) {
            ("+p" | "+pe" | "++p", _) => "--total-pes",
            ("+ppn" | "++ppn", _) => "--pes",
            (_, Some(&(_, has_value))) => {
                ignored.push(text.to_owned());
                if has_value {
                    args.next();
                }
                continue;
            }
            _ => {
                return Err(Failure::Usage(format!(
                    "{text} is not a Charm++ option that is known here; drop it"
                )));
            }
        };
        if !takes_value(&flag.into()) {
            let remedy =
                if takes_value(&"--total-pes".into()) { "give the job's PEs with +p" } else { "drop it" };
            return Err(Failure::Usage(format!("this program does not take {name}; {remedy}")));
        }
        translated.push(flag.into());
        translated.extend((name != text).then(|| text[name.len()..].into()));
    }
    Ok((translated, ignored))
}
