//! What a report prints.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;

use super::topics::Findings;
use super::{PAGE, family, floors, summary, table};
use crate::console;
use crate::results::Results;

const MAX_ROWS: usize = 100;
const MAX_FAILURES_IN_SHORT: usize = 3;
const FLOOR_KEY: &str = "× floor: an iteration's time as a multiple of the time to copy the grid once";
/// A word, and what is said of it under short answers that use it.
const TERMS: [(&str, &str); 10] = [
    ("chare", "A chare is one block of the grid."),
    ("a lag of", "Under a lag, one chare in eight reads its halo late."),
    ("unguarded", "unguarded (-z) refills a send buffer without waiting for its readers."),
    ("callback takes", "callback waits until its one send buffer has been read."),
    (
        "callback-double",
        "callback-double (-a) takes turns with two send buffers, and waits for their readers.",
    ),
    (
        "afety costs nothing",
        "On the host, two send buffers can beat unguarded, since an update may then read its halo in place.",
    ),
    (
        "plain MPI",
        "Plain MPI has one block for each rank, and is the fastest such case unless called the usual code. With overlap, it computes while messages travel.",
    ),
    ("a slow rank", "The slow rank was made three times as slow on purpose."),
    ("refine", "refine is a load balancer."),
    ("the floor", "The floor is the time to copy the grid once; a run that reuses the cache can beat it."),
];

/// Each question with its answers in short, and whether they can be trusted.
pub fn brief(results: &Results, findings: &Findings, out: &Path) -> Result<String> {
    let mut text = String::new();
    write_failures(&mut text, results, MAX_FAILURES_IN_SHORT)?;
    for case in results.cases.iter().filter(|case| case.is_alarming()).take(MAX_FAILURES_IN_SHORT) {
        let verdict = if case.check_missed_a_fault() { "BROKEN CHECK" } else { "FAILED verification" };
        writeln!(text, "{verdict}: {}", family::describe(&[vec![case]]).concat())?;
    }
    for topic in findings.topics.iter().filter(|topic| !topic.answers.is_empty()) {
        writeln!(text, "\n{}", topic.question)?;
        for line in topic.in_short() {
            writeln!(text, "{}", textwrap::indent(&textwrap::fill(&line, 98), "  "))?;
        }
    }
    let words = text.replace("\n  ", " ");
    let terms =
        Vec::from_iter(TERMS.iter().filter(|(word, _)| words.contains(word)).map(|(_, meaning)| *meaning));
    if !terms.is_empty() {
        writeln!(text, "\n{}", textwrap::fill(&terms.join(" "), 100))?;
    }
    Ok(text + &ending(results, out))
}

fn write_failures(text: &mut String, results: &Results, most: usize) -> std::fmt::Result {
    summary::failures(results)
        .take(most)
        .try_for_each(|(command, detail)| writeln!(text, "Did not finish: {command}\n    {detail}"))
}

fn ending(results: &Results, out: &Path) -> String {
    format!("\n{}\nReport: {}", summary::verdict(results), out.join(PAGE).display())
}

/// The answers come last, where they stay on the screen.
pub fn full(results: &Results, findings: &Findings, out: &Path) -> Result<String> {
    let mut text = String::new();
    for table in table::all(&results.cases, findings, MAX_ROWS) {
        let separator = if table.caption.is_empty() { "" } else { ". In every case that records it: " };
        writeln!(text, "{}{separator}{}", table.title, table.caption)?;
        writeln!(text, "{}", console::table(&table.header, &table.rows))?;
        if table.omitted > 0 {
            writeln!(text, "... and {} more in summary.csv", table.omitted)?;
        }
        writeln!(text)?;
    }
    if results.cases.iter().any(|case| case.times_copy().is_some()) {
        let exceptions = floors::exceptions(&results.cases);
        write!(
            text,
            "{FLOOR_KEY}, so 1 is about the best possible{exceptions}.\nA chare is one block of the grid. "
        )?;
    }
    if results.cases.iter().any(|case| case.time_us.is_some()) {
        writeln!(text, "Values are medians, with their 95% intervals in brackets.")?;
    }
    write_failures(&mut text, results, MAX_ROWS)?;
    for topic in findings.topics.iter().filter(|topic| !topic.answers.is_empty()) {
        writeln!(text, "\n{}", topic.question)?;
        for answer in &topic.answers {
            writeln!(text, "  {}:", answer.subject)?;
            let caveats = (!answer.caveats.is_empty()).then(|| answer.caveats.join(" "));
            for line in answer.findings.iter().chain(&caveats) {
                writeln!(text, "    {line}")?;
            }
        }
        if topic.is_cut_short {
            writeln!(
                text,
                "  There are more answers or plots than fit here. Report on fewer rows to see them."
            )?;
        }
    }
    for (index, (name, meaning)) in summary::warnings(&results.cases).into_iter().enumerate() {
        writeln!(text, "{}  {name}: {meaning}", if index == 0 { "\nWarnings\n" } else { "" })?;
    }
    Ok(text + &ending(results, out))
}
