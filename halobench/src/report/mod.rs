//! `halobench report`: answers, tables, plots and one page.
//!
//! A number is worked out in one place, on the case or in its topic, and answers, tables and plots all read it there.

mod baselines;
mod draw;
mod family;
mod figure;
mod files;
mod floors;
pub mod json;
mod machine;
mod styles;
mod summary;
mod table;
mod topics;
mod warnings;

use std::collections::HashMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bench_schema::EngineFacts;
use minijinja::{Environment, Value, context};

use crate::check::{self, Criteria, Decision, Verdicts};
use crate::results::{Case, Results};
use crate::{console, spreadsheet};
use figure::Figure;
use topics::{Findings, Topic};

const MAX_ROWS_IN_TERMINAL: usize = 100;
const MAX_ROWS_IN_PAGE: usize = 2000;
const PAGE: &str = "report.html";
const FLOOR_KEY: &str = "× floor: an iteration's time as a multiple of the time to copy the grid once";

/// A file's path below the output directory, and its contents.
type Output = (String, Vec<u8>);

/// The machine is judged if there are `criteria`, given or stored, or if the rows can tell its parts apart.
pub fn run(files: &[PathBuf], out: &Path, criteria: &Criteria) -> Result<Option<Verdicts>> {
    let mut results = Results::load_some(files)?;
    let is_judged =
        *criteria != Criteria::default() || check::has_acceptance(files) || results.parts.has_several();
    let machine = is_judged.then(|| check::judge(files, Some(&results), criteria)).transpose()?;
    floors::share(&mut results.cases);
    let mut findings = topics::all(&results.cases);
    styles::deal(findings.topics.iter_mut().flat_map(|topic| &mut topic.figures));
    let mut outputs = vec![(
        "summary.csv".to_owned(),
        spreadsheet::to_csv(summary::data(&results.cases, &findings.baselines))?,
    )];
    outputs.push(("summary.json".into(), json::summary(&results, &findings, machine.as_ref())?));
    let page = page(&results, &findings, machine.as_ref(), &mut outputs)?;
    outputs.push((PAGE.into(), page.into_bytes()));
    files::write(&outputs, out, files)?;
    console::print(terminal_text(&results, &findings, out)?)?;
    machine.iter().try_for_each(|machine| console::print(format_args!("\n{}", machine.text())))?;
    Ok(machine)
}

/// Renders the page, and adds each figure on it to `outputs` with its data.
fn page(
    results: &Results,
    findings: &Findings,
    machine: Option<&Verdicts>,
    outputs: &mut Vec<Output>,
) -> Result<String> {
    let mut uses: HashMap<&str, usize> = HashMap::new();
    let mut draw = |figure: &Figure| -> Result<Value> {
        let stem = match *uses.entry(figure.name).and_modify(|uses| *uses += 1).or_insert(1) {
            1 => format!("plots/{}", figure.name),
            nth => format!("plots/{}-{nth}", figure.name),
        };
        let svg = draw::svg(figure)?;
        outputs.push((format!("{stem}.svg"), svg.clone().into_bytes()));
        outputs.push((format!("{stem}.csv"), spreadsheet::to_csv(figure.plot.data())?));
        Ok(context! { stem, title => figure.title, svg => Value::from_safe_string(svg) })
    };
    let mut machines = Vec::new();
    for assessment in machine.iter().flat_map(|verdicts| &verdicts.0) {
        machines.push(context! {
            source => assessment.source,
            headline => assessment.headline,
            alarming => assessment.verdict != Decision::Accepted,
            findings => assessment.findings(),
            background => assessment.background(),
            figures => machine::figures(assessment).map(|figure| draw(&figure)).collect::<Result<Vec<_>>>()?,
        });
    }
    let mut sections = Vec::new();
    for topic in &findings.topics {
        let figures = topic.figures.iter().map(&mut draw).collect::<Result<Vec<_>>>()?;
        let Topic { question, answers, is_cut_short, .. } = topic;
        sections.push(context! { question, answers, is_cut_short, figures });
    }
    let failed_launches = Vec::from_iter(summary::failures(results).take(MAX_ROWS_IN_PAGE));
    let content = context! {
        machines,
        worst_of_several => machine.and_then(Verdicts::summary),
        topics => sections,
        engines => Vec::from_iter(EngineFacts::ALL.iter().map(|engine| (engine.name, engine.help))),
        floor_exceptions => floors::exceptions(&results.cases),
        verdict => summary::verdict(results),
        alarming => !failed_launches.is_empty() || results.cases.iter().any(Case::is_alarming),
        failed_launches,
        warnings => summary::warnings(&results.cases),
        tables => table::all(&results.cases, findings, MAX_ROWS_IN_PAGE),
        environments => summary::environments(&results.cases).into_iter().take(MAX_ROWS_IN_PAGE).collect::<Vec<_>>(),
    };
    // The name's .html turns escaping on.
    Ok(Environment::new().render_named_str(PAGE, include_str!("../../templates/report.html"), content)?)
}

/// The answers come last, where they stay on the screen.
fn terminal_text(results: &Results, findings: &Findings, out: &Path) -> Result<String> {
    let mut text = String::new();
    for table in table::all(&results.cases, findings, MAX_ROWS_IN_TERMINAL) {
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
    for (command, detail) in summary::failures(results).take(MAX_ROWS_IN_TERMINAL) {
        writeln!(text, "Did not finish: {command}\n    {detail}")?;
    }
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
    write!(text, "\n{}\nReport: {}", summary::verdict(results), out.join(PAGE).display())?;
    Ok(text)
}
