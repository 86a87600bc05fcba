//! A plan as it is written, and the cases that it stands for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use transport_list::{Facts, TRANSPORTS};

use super::grid;
use super::need::Need;
use crate::{text_file, wording};

pub const BUILT_IN: [(&str, &str); 14] = [
    ("tour", include_str!("../../plans/tour.toml")),
    ("quick", include_str!("../../plans/quick.toml")),
    ("plain-mpi", include_str!("../../plans/plain-mpi.toml")),
    ("methods", include_str!("../../plans/methods.toml")),
    ("overdecomp", include_str!("../../plans/overdecomp.toml")),
    ("reuse", include_str!("../../plans/reuse.toml")),
    ("race", include_str!("../../plans/race.toml")),
    ("transports", include_str!("../../plans/transports.toml")),
    ("latency-hiding", include_str!("../../plans/latency-hiding.toml")),
    ("scaling", include_str!("../../plans/scaling.toml")),
    ("applications", include_str!("../../plans/applications.toml")),
    ("exchange-every", include_str!("../../plans/exchange-every.toml")),
    ("balancing", include_str!("../../plans/balancing.toml")),
    ("acceptance", include_str!("../../plans/acceptance.toml")),
];
const MAX_CASES: usize = 100_000;
/// The limits on the file, and on the command lines of all its cases together, bound the memory that a plan takes.
const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_WORDS: f64 = 5e6;
const MAX_TEXT_BYTES: f64 = 2e8;
const MAX_REPETITIONS: u32 = 1000;
/// Flags that the sweep sets itself, and the plan key that does their job.
const RESERVED_FLAGS: [(&str, &str); 3] = [
    ("--csv", "read DIR/results.csv"),
    ("--label", "give a [[variant]] a `label`"),
    ("--reps", "set `repetitions`"),
];
/// How each key is written, for when its value has another shape.
const FORMS: [&str; 18] = [
    "check = true",
    "brief = true",
    r#"stop_after = "1m""#,
    r#"include = "methods""#,
    "[[case]]",
    "[[variant]]",
    "repetitions = 5",
    r#"timeout = "10m""#,
    r#"benchmark = "jacobi3d""#,
    r#"args = "-a -W 4096""#,
    r#"vary = [["-w 64", "-w 128"], ["-a", "-z"]]"#,
    "grid_per_rank = [512, 512]",
    r#"needs = ["cuda"]"#,
    r#"transports = "all""#,
    r#"label = "mpich""#,
    r#"binary = "target/release""#,
    r#"launcher = "srun --nodes 2""#,
    r#"env = { NAME = "value" }"#,
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanFile {
    /// A built-in plan, whose cases come first.
    include: Option<String>,
    repetitions: Option<u32>,
    timeout: Option<String>,
    stop_after: Option<String>,
    brief: Option<bool>,
    #[serde(default)]
    check: bool,
    #[serde(default)]
    variant: Vec<Variant>,
    #[serde(default)]
    case: Vec<CaseTable>,
}

impl PlanFile {
    /// Takes in the cases of the plan that it includes, and that plan's settings where it has none of its own.
    fn resolve_include(&mut self) -> Result<()> {
        let Some(name) = &self.include else { return Ok(()) };
        let text = built_in(name.as_ref())
            .with_context(|| format!("`include` is {name:?}, which is not {}", built_in_names(name)))?;
        let included: Self = toml::from_str(text)?;
        let cases = included.case.into_iter().map(|case| CaseTable {
            repetitions: self.repetitions.or(case.repetitions).or(included.repetitions),
            ..case
        });
        self.case.splice(0..0, cases);
        self.timeout = self.timeout.take().or(included.timeout);
        self.stop_after = self.stop_after.take().or(included.stop_after);
        self.brief = self.brief.or(included.brief);
        self.check |= included.check;
        Ok(())
    }
}

fn built_in(name: &Path) -> Option<&'static str> {
    BUILT_IN.iter().find(|(built_in, _)| name.as_os_str() == *built_in).map(|(_, text)| *text)
}

/// `one of quick, plain-mpi, ...`, with the one that is nearest to what was `typed`.
fn built_in_names(typed: &str) -> String {
    let names = BUILT_IN.map(|(name, _)| name);
    format!("one of {}{}", names.join(", "), wording::suggestion(typed, names))
}

/// One way to run every case, such as one MPI build.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    pub label: String,
    /// The program, or a directory that holds the benchmarks.
    pub binary: Option<PathBuf>,
    pub launcher: Option<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseTable {
    benchmark: Option<String>,
    ranks: Option<Ranks>,
    grid_per_rank: Option<Vec<u32>>,
    #[serde(default)]
    args: String,
    #[serde(default)]
    vary: Vec<Vec<String>>,
    #[serde(default)]
    needs: Vec<Need>,
    transports: Option<Transports>,
    repetitions: Option<u32>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number of ranks, or a list of them, or \"all\"")]
enum Ranks {
    One(u32),
    Each(Vec<u32>),
    All(All),
}

/// The ranks of the allocation that the sweep runs in.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum All {
    All,
}

/// The transports that a case is repeated over.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Transports {
    All,
    /// Those for which `--registration` makes a difference.
    Registering,
}

pub struct Case {
    pub benchmark: String,
    pub ranks: u32,
    pub args: Vec<String>,
    pub needs: Vec<Need>,
    pub repetitions: u32,
}

impl Case {
    /// Whether its flags keep it off the GPUs.
    pub fn is_on_host(&self) -> bool {
        self.args.iter().any(|arg| arg == "--device=host")
            || self.args.windows(2).any(|pair| pair == ["--device", "host"])
    }
}

#[derive(Clone, Copy)]
pub struct RankChoice {
    /// It replaces the number of every case but `pingpong`'s.
    pub chosen: Option<u32>,
    /// What `"all"` stands for.
    pub all: Option<u32>,
}

pub struct Plan {
    pub is_built_in: bool,
    pub timeout: Duration,
    /// It begins no repetition that would end after this long, once it has enough for an interval.
    pub stop_after: Option<Duration>,
    /// Whether it prints little progress, and only the answers in short.
    pub is_brief: bool,
    /// Whether it keeps each rank's rows, and ends with a verdict on the machine.
    pub checks: bool,
    /// Whether some case is to run on the whole allocation, and `--ranks` has not said how many that is.
    pub fills_allocation: bool,
    /// Never empty.
    pub variants: Vec<Variant>,
    pub cases: Vec<Case>,
}

impl Plan {
    pub fn load(name: &Path, ranks: RankChoice) -> Result<Self> {
        if let Some(text) = built_in(name) {
            return Ok(Self { is_built_in: true, ..Self::parse(text, Path::new(""), ranks)? });
        }
        ensure!(name.exists(), "it is neither a file nor {}", built_in_names(&name.to_string_lossy()));
        let file = std::path::absolute(name)?;
        Self::parse(&text_file::read(name)?, file.parent().unwrap_or(&file), ranks)
    }

    /// Gives the user's `flags` to every stencil case. Each takes the place of the plan's flag of the same spelling.
    pub fn with_flags(mut self, flags: &[String]) -> Result<Self> {
        refuse_reserved(flags)?;
        let given = Vec::from_iter(flags.iter().filter_map(|word| flag_name(word)));
        for case in self.cases.iter_mut().filter(|case| case.benchmark != "pingpong") {
            // A flag's values follow it, and go with it.
            let mut is_replaced = false;
            case.args.retain(|word| {
                is_replaced = flag_name(word).map_or(is_replaced, |name| given.contains(&name));
                !is_replaced
            });
            case.args.extend_from_slice(flags);
        }
        Ok(self)
    }

    fn parse(text: &str, directory: &Path, ranks: RankChoice) -> Result<Self> {
        ensure!(
            text.len() <= MAX_FILE_BYTES,
            "it is larger than 16 MiB; use `vary` lists, or split the plan"
        );
        let mut file: PlanFile = toml::from_str(text).map_err(|error| explain(&error, text))?;
        file.resolve_include()?;
        let timeout = parse_time("timeout", file.timeout.as_deref().unwrap_or("30m"))?;
        let stop_after = file.stop_after.as_deref().map(|time| parse_time("stop_after", time)).transpose()?;
        ensure!(!file.case.is_empty(), "it has no cases; add a [[case]] table");

        if file.variant.is_empty() {
            file.variant.push(Variant::default());
        }
        let mut labels = std::collections::HashSet::new();
        for variant in &mut file.variant {
            let label = &variant.label;
            ensure!(
                labels.insert(label.trim().to_owned()),
                "two variants have the label {label:?}; rename one"
            );
            for name in variant.env.keys() {
                let is_name = !name.is_empty() && !name.starts_with('-') && !name.contains(['=', '\0']);
                ensure!(
                    is_name,
                    "{name:?} in `env` is not the name of a variable; write env = {{ NAME = \"value\" }}"
                );
            }
            variant.binary = variant.binary.take().map(|binary| directory.join(binary));
        }

        let size = file.case.iter().map(CaseTable::size).fold(0, usize::saturating_add);
        ensure!(
            size.saturating_mul(file.variant.len()) <= MAX_CASES,
            "it has more than {}; shorten a `vary` list, or split the plan",
            wording::count(MAX_CASES, "case")
        );
        let total = |length: fn(&str) -> usize| {
            let of_cases: f64 = file.case.iter().map(|table| table.size() as f64 * table.mean(length)).sum();
            let of_variants: usize = file.variant.iter().flat_map(Variant::texts).map(length).sum();
            of_cases * file.variant.len() as f64 + of_variants as f64 * size as f64
        };
        ensure!(
            total(|text| text.split_whitespace().count().max(1)) <= MAX_WORDS
                && total(str::len) <= MAX_TEXT_BYTES,
            "its command lines come to more than 5,000,000 words or 200 MB; shorten a `vary` list, or split the plan"
        );
        let mut cases = Vec::with_capacity(size);
        for (table, number) in file.case.iter().zip(1..) {
            let repetitions = table.repetitions.or(file.repetitions).unwrap_or(5);
            table
                .expand(repetitions, ranks, &mut cases)
                .with_context(|| format!("[[case]] number {number}"))?;
        }
        let fills_allocation = ranks.chosen.is_none() && file.case.iter().any(CaseTable::wants_all_ranks);
        Ok(Self {
            is_built_in: false,
            timeout,
            stop_after,
            is_brief: file.brief.unwrap_or(false),
            checks: file.check,
            fills_allocation,
            variants: file.variant,
            cases,
        })
    }
}

impl Variant {
    /// What it adds to the command of every case.
    fn texts(&self) -> impl Iterator<Item = &str> {
        let env = self.env.iter().flat_map(|(name, value)| [name, value]);
        env.chain([&self.label]).chain(&self.launcher).map(String::as_str)
    }
}

impl CaseTable {
    fn wants_all_ranks(&self) -> bool {
        matches!(self.ranks, Some(Ranks::All(All::All)))
    }

    fn ranks(&self) -> &[u32] {
        match &self.ranks {
            None if self.benchmark.as_deref() == Some("pingpong") => &[2],
            None | Some(Ranks::All(_)) => &[1],
            Some(Ranks::One(ranks)) => std::slice::from_ref(ranks),
            Some(Ranks::Each(ranks)) => ranks,
        }
    }

    /// A single `None` if the table has no `transports`.
    fn transports(&self) -> Vec<Option<&'static Facts>> {
        let Some(which) = self.transports else { return vec![None] };
        TRANSPORTS
            .iter()
            .filter(|transport| which == Transports::All || transport.registers)
            .map(Some)
            .collect()
    }

    fn size(&self) -> usize {
        self.vary
            .iter()
            .map(Vec::len)
            .fold(self.ranks().len() * self.transports().len(), usize::saturating_mul)
    }

    /// The mean of `length` over its cases' command lines, found without making them.
    fn mean(&self, length: fn(&str) -> usize) -> f64 {
        let of_list = |list: &Vec<String>| {
            list.iter().map(|text| length(text)).sum::<usize>() as f64 / list.len().max(1) as f64
        };
        let fixed = length(&self.args) + self.benchmark.as_deref().map_or(0, length) + self.needs.len();
        fixed as f64 + self.vary.iter().map(of_list).sum::<f64>()
    }

    fn expand(&self, repetitions: u32, choice: RankChoice, cases: &mut Vec<Case>) -> Result<()> {
        ensure!((1..=MAX_REPETITIONS).contains(&repetitions), "`repetitions` must be 1 to {MAX_REPETITIONS}");
        ensure!(self.size() > 0, "`ranks` or `vary` has an empty list; fill it or remove it");
        ensure!(!self.ranks().contains(&0), "`ranks` must be 1 or more");
        let fixed = split_flags(&self.args)?;
        let split_list = |list: &Vec<String>| list.iter().map(|choice| split_flags(choice)).collect();
        let lists = self.vary.iter().map(split_list).collect::<Result<Vec<Vec<_>>>>()?;
        let combinations = lists.iter().map(Vec::len).product();
        let benchmark = self.benchmark.as_deref().unwrap_or("jacobi-overdecomp");
        let given_flags = || fixed.iter().chain(lists.iter().flatten().flatten());
        ensure!(
            self.transports.is_none()
                || !given_flags().any(|word| word.split('=').next() == Some("--transport")),
            "`transports` sets --transport; remove one of them"
        );
        if let Some(share) = &self.grid_per_rank {
            grid::check(share, benchmark, given_flags())?;
        }
        for &ranks in self.ranks() {
            let given = if self.wants_all_ranks() {
                choice.all
            } else {
                choice.chosen.filter(|_| benchmark != "pingpong")
            };
            let ranks = given.unwrap_or(ranks);
            let grid = self
                .grid_per_rank
                .as_ref()
                .map(|share| grid::flags(share, benchmark, ranks))
                .unwrap_or_default();
            for combination in 0..combinations {
                // Its number has a digit for each list, and the last list turns fastest.
                let (mut args, mut stride) = ([&grid[..], &fixed].concat(), combinations);
                for list in &lists {
                    stride /= list.len();
                    args.extend_from_slice(&list[combination / stride % list.len()]);
                }
                for transport in self.transports() {
                    let (mut args, mut needs) = (args.clone(), self.needs.clone());
                    args.extend(transport.iter().flat_map(|it| ["--transport", it.name]).map(str::to_owned));
                    needs.extend(transport.map(Need::Transport));
                    cases.push(Case { benchmark: benchmark.into(), ranks, args, needs, repetitions });
                }
            }
        }
        Ok(())
    }
}

fn parse_time(key: &str, typed: &str) -> Result<Duration> {
    let time = humantime::parse_duration(typed).ok().filter(|time| !time.is_zero());
    time.with_context(|| {
        format!("`{key}` must be a time above zero with its unit, such as \"90s\" or \"10m\"")
    })
}

/// Splits at spaces and honours quotes as a shell would, but expands nothing.
pub fn split_words(text: &str) -> Result<Vec<String>> {
    shlex::split(text).with_context(|| format!("{text:?} has an unclosed quote; close it"))
}

fn split_flags(text: &str) -> Result<Vec<String>> {
    let words = split_words(text)?;
    refuse_reserved(&words).map(|()| words)
}

/// `--map` for `--map=scatter`, and `None` for a word that is no flag.
fn flag_name(word: &str) -> Option<&str> {
    word.split('=').next().filter(|name| name.starts_with('-'))
}

fn refuse_reserved(words: &[String]) -> Result<()> {
    for (flag, remedy) in RESERVED_FLAGS {
        let is_given = words.iter().any(|word| flag_name(word) == Some(flag));
        ensure!(!is_given, "the sweep sets {flag} itself; remove it, and {remedy}");
    }
    Ok(())
}

fn explain(error: &toml::de::Error, text: &str) -> anyhow::Error {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or("");
    let line = before.matches('\n').count() + 1;
    let message = error
        .message()
        .replace("unknown field", "unknown key")
        .replace("unknown variant", "unknown value")
        .replace("expected u32", "expected a whole number");
    // Serde quotes the unknown name first, and then each name that it knows.
    let mut quoted = message.split('`').skip(1).step_by(2);
    let typed = quoted.next().filter(|_| message.starts_with("unknown"));
    let hint = typed.map(|typed| wording::suggestion(typed, quoted)).unwrap_or_default();
    let is_pasted = text.lines().nth(line - 1).is_some_and(|line| line.contains('\u{a0}'));
    let hint = if is_pasted { "; the line has a no-break space, so retype it".into() } else { hint };
    let key = text.lines().nth(line - 1).and_then(key_of).filter(|_| message.starts_with("invalid type"));
    let form = FORMS.iter().find(|form| key_of(form) == key).map(|form| format!("; write it like {form}"));
    anyhow!("line {line}: {message}{hint}{}", form.unwrap_or_default())
}

fn key_of(line: &str) -> Option<&str> {
    line.split(|c: char| !c.is_alphabetic() && c != '_').find(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(keys: &str) -> Result<Plan> {
        Plan::parse(&format!("[[case]]\n{keys}"), Path::new(""), RankChoice { chosen: None, all: None })
    }

    #[test]
    fn a_case_is_repeated_over_the_transports_and_needs_each() {
        let names = |which: &str| {
            let plan = parse(&format!("transports = '{which}'\nvary = [['-a', '-z']]")).unwrap();
            let line = |case: &Case| {
                let needed = Vec::from_iter(case.needs.iter().filter_map(Need::transport).map(|it| it.name));
                assert_eq!(needed, case.args[2..]);
                case.args.join(" ")
            };
            Vec::from_iter(plan.cases.iter().map(line))
        };
        let (all, registering) = (names("all"), names("registering"));
        assert_eq!(all.len(), 2 * TRANSPORTS.len());
        for (line, registers) in
            [("-a --transport ipc", true), ("-z --transport verbs", true), ("-z --transport mpi", false)]
        {
            assert!(all.contains(&line.into()), "{line}");
            assert_eq!(registering.contains(&line.into()), registers, "{line}");
        }
    }

    #[test]
    fn a_transport_that_is_set_twice_or_misspelt_is_refused() {
        for (keys, advice) in [
            ("transports = 'all'\nvary = [['--transport=mpi']]", "remove one of them"),
            ("needs = ['verb']", "did you mean"),
        ] {
            let error = format!("{:#}", parse(keys).err().unwrap());
            assert!(error.to_lowercase().contains(advice), "{error}");
        }
    }
}
