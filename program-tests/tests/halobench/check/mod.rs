//! `halobench check`, and the report's part of it, on the rows of made-up machines.

mod baseline;
mod cluster;
mod evidence;
mod limits;
mod machine;
mod report;
mod speed;
mod trials;
mod values;
mod wiring;

use std::collections::BTreeSet;

use crate::common::{Outcome, Scratch};

fn check(files: &[&str], flags: &str) -> Outcome {
    let scratch = Scratch::new();
    let mut command = String::from("check");
    for (index, contents) in files.iter().enumerate() {
        scratch.write(&format!("{index}.csv"), contents);
        command += &format!(" {index}.csv");
    }
    scratch.run(format!("{command} {flags}").trim_end())
}

impl Outcome {
    /// What it printed, without what every verdict on made-up rows says.
    fn verdict(&self) -> String {
        String::from_iter(
            self.stdout
                .split_inclusive('\n')
                .filter(|line| !["Compared", "Some rows"].iter().any(|start| line.starts_with(start))),
        )
    }

    /// For each line that has the words `rank N`, those ranks.
    fn culprits(&self) -> Vec<Vec<u32>> {
        let ranks = |line: &str| {
            let numbers = line.split("rank ").skip(1);
            let numbers =
                numbers.filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
            Vec::from_iter(numbers.collect::<BTreeSet<_>>())
        };
        self.stdout.lines().map(ranks).filter(|ranks| !ranks.is_empty()).collect()
    }

    /// Asserts that it rejects the machine for exactly these culprits, each given by its ranks.
    #[track_caller]
    fn names(self, culprits: &[&[u32]]) -> Self {
        assert_eq!(self.culprits(), culprits, "{}{}", self.stdout, self.stderr);
        self.exits(3).says("REJECTED")
    }

    #[track_caller]
    fn accepts(self) -> Self {
        assert!(self.culprits().is_empty(), "{}", self.stdout);
        self.exits(0).says("ACCEPTED")
    }

    #[track_caller]
    fn cannot_tell(self, why: &str) -> Self {
        assert!(self.culprits().is_empty(), "{}", self.stdout);
        self.exits(1).says("cannot tell").says(why)
    }
}
