//! The built-in plans hold bundling equal wherever they vary something that changes its default.

use std::collections::HashSet;

use crate::common::Outcome;
use crate::common::sweeping::{command, install};

/// The value of `flag` in a command line.
fn value<'a>(line: &'a str, flag: &str) -> Option<&'a str> {
    line.split(' ').skip_while(|word| *word != flag).nth(1)
}

/// Whether a command line gets bundles, and the rest of it without the flags that bear on that.
fn bundling_and_rest(line: &str) -> (bool, String) {
    let usual = [("--engine", "batched"), ("--registration", "pool")];
    let by_default = usual.iter().all(|(flag, usual)| value(line, flag).is_none_or(|it| it == *usual));
    let without =
        |line: String, flag| line.replace(&format!(" {flag} {}", value(&line, flag).unwrap_or_default()), "");
    let rest = ["--engine", "--registration", "--coalesce"].into_iter().fold(line.to_owned(), without);
    (value(line, "--coalesce").map_or(by_default, |it| it == "on"), rest)
}

#[test]
fn another_engine_or_registration_has_a_twin_with_the_same_bundling() {
    let scratch = install(true);
    let plans = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../halobench/plans")).unwrap();
    let mut twins = 0;
    let built_in = plans.map(|plan| plan.unwrap().path()).filter(|path| path.is_file());
    for plan in built_in.map(|path| path.file_stem().unwrap().to_str().unwrap().to_owned()) {
        if plan == "acceptance" {
            continue;
        }
        let printed = Outcome::of(command(&scratch, &plan).arg("--dry-run")).exits(0).stdout;
        let chares = printed.lines().filter(|line| value(line, "--engine") != Some("plain-mpi"));
        let (usual, others): (Vec<_>, Vec<_>) = chares.partition(|line| {
            value(line, "--engine").is_none() && value(line, "--registration").is_none_or(|it| it == "pool")
        });
        let usual: HashSet<_> = usual.into_iter().map(bundling_and_rest).collect();
        for line in others {
            assert!(usual.contains(&bundling_and_rest(line)), "{plan}: {line}");
            twins += 1;
        }
    }
    assert!(twins > 0);
}
