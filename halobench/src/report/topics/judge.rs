//! When two times may be said to differ, and the words for a value with its interval.
//!
//! A sentence leads with what is known. Where the data cannot tell, it says so after the estimate and its interval.

use crate::results::{Case, fastest};
use crate::stats::{self, DEFAULT_RISK, Estimate, MIN_REPETITIONS, Timing};
use crate::wording::{list, multiple, number};

/// The chance that a report on equal cases claims any difference is to stay under 5%. An answer can test each of
/// its cases one and a half times, and real noise is not quite log-normal, so half of that is dealt out.
const RISK_OF_A_REPORT: f64 = 0.025;
/// Times closer than this factor are as good as equal, and no repetitions are advised to tell them apart.
pub const NEGLIGIBLE: f64 = 1.05;

/// Decides which differences are real. The more comparisons a report makes, the more each must show.
#[derive(Clone, Copy)]
pub struct Judge {
    risk: f64,
}

pub enum Finding {
    Differs,
    /// The interval rules out any difference that matters.
    Alike,
    /// With a sentence on how many repetitions could tell.
    Unknown(String),
}

pub struct Comparison {
    pub ratio: Estimate,
    pub finding: Finding,
}

impl Judge {
    pub fn among(cases: usize) -> Self {
        Self { risk: RISK_OF_A_REPORT / cases.max(1) as f64 }
    }

    /// `None` unless both have a time that can be trusted.
    pub fn compare(self, case: &Case, base: &Case) -> Option<Comparison> {
        Some(self.compare_times(case.trusted_timing()?, base.trusted_timing()?))
    }

    pub fn compare_times(self, time: &Timing, base: &Timing) -> Comparison {
        let ratio = time.over_at(base, DEFAULT_RISK);
        let finding = match (time.over_at(base, self.risk).interval, ratio.interval) {
            (Some((low, high)), _) if low > 1.0 || high < 1.0 => Finding::Differs,
            (_, Some((low, high))) if low > 1.0 / NEGLIGIBLE && high < NEGLIGIBLE => Finding::Alike,
            _ => {
                let effect = ratio.value.ln().abs().max(NEGLIGIBLE.ln());
                let noise = time.noise_over(base);
                let chance = match ratio.interval {
                    Some((low, high)) if low > 1.0 || high < 1.0 => {
                        "Among so many comparisons, that gap could be chance. "
                    }
                    _ => "",
                };
                let so_far = time.sample.launches().min(base.sample.launches());
                Finding::Unknown(format!("{chance}{}", could_tell(effect, noise, self.risk, so_far)))
            }
        };
        Comparison { ratio, finding }
    }

    /// What a named case gains over `base`, after an `opening` such as `Against no balancer, `.
    pub fn gain(self, opening: &str, (name, case): (&str, &Case), base: &Case) -> Option<String> {
        let comparison = self.compare(case, base)?;
        let gap = comparison.gap();
        let verb = match &comparison.finding {
            Finding::Differs if comparison.ratio.value < 1.0 => "gains",
            Finding::Differs => "loses",
            Finding::Alike => "changes little",
            Finding::Unknown(remedy) => {
                return Some(format!(
                    "{opening}{name} takes {gap}, and the data cannot tell whether it gains. {remedy}"
                ));
            }
        };
        Some(claim(&format!("{opening}{name} {verb}: it takes {gap}."), comparison.ratio.within_launch))
    }

    /// Which of two or more named cases is the fastest `kind` of thing. It is returned if that is beyond doubt.
    pub fn fastest<'a>(self, kind: &str, cases: &[(&'a Case, String)]) -> Option<(String, Option<&'a Case>)> {
        let mut ranking: Vec<_> =
            cases.iter().filter_map(|(case, name)| Some((*case, name, case.time_us?))).collect();
        ranking.sort_by(|a, b| a.2.median.value.total_cmp(&b.2.median.value));
        let first = fastest(ranking.iter().map(|ranked| ranked.0))?;
        ranking.sort_by_key(|ranked| !std::ptr::eq(ranked.0, first));
        let ((best, name, _), rest) = ranking.split_first()?;
        let against_best = |other| {
            let mut comparison = self.compare(other, best)?;
            if matches!(comparison.finding, Finding::Differs) && comparison.ratio.value < 1.0 {
                let remedy = "The machine's speed changed during the sweep; measure again.";
                comparison.finding = Finding::Unknown(remedy.into());
            }
            Some(comparison)
        };
        let comparisons = || rest.iter().filter_map(|(other, name, _)| Some((name, against_best(other)?)));
        let closest = comparisons().find(|(_, comparison)| !matches!(comparison.finding, Finding::Differs));
        let (rival, comparison) = closest.or_else(|| comparisons().next())?;
        let (time, gap) = (time_of(best), comparison.gap());
        let within_launch = ranking.iter().any(|ranked| ranked.2.median.within_launch);
        let text = match &comparison.finding {
            Finding::Differs => claim(
                &format!("The fastest {kind} is {name}, at {time}. The next, {rival}, takes {gap}."),
                within_launch,
            ),
            Finding::Alike => {
                format!("No {kind} is clearly fastest: {name} takes {time}, and {rival} only {gap}.")
            }
            Finding::Unknown(remedy) => {
                let beaten =
                    comparisons().filter(|(_, it)| matches!(it.finding, Finding::Differs) && !within_launch);
                let beaten = Vec::from_iter(beaten.map(|(name, _)| name.to_string()));
                let known = match beaten.len() {
                    0 => String::new(),
                    1 | 2 => format!(" It beats {}.", list(beaten)),
                    many => format!(" It beats {many} of the other {}.", rest.len()),
                };
                format!(
                    "The lowest median is that of {name}, at {time}.{known} But {rival} takes {gap}, and the data cannot \
                     tell which {kind} is fastest. {remedy}"
                )
            }
        };
        Some((text, (matches!(comparison.finding, Finding::Differs) && !within_launch).then_some(*best)))
    }
}

impl Comparison {
    /// Whether the case is at best as fast as its base, give or take what does not matter.
    pub fn rules_out_gain(&self) -> bool {
        self.ratio.interval.is_some_and(|(low, _)| low > 1.0 / NEGLIGIBLE)
    }

    /// Whether it is at worst as fast.
    pub fn rules_out_loss(&self) -> bool {
        self.ratio.interval.is_some_and(|(_, high)| high < NEGLIGIBLE)
    }

    /// `3.1% more time (95% interval 2.0% to 4.4%)`, or for a wide gap `25.7 times as long (95% interval 24 to 27)`.
    pub fn gap(&self) -> String {
        let ratio = self.ratio.value;
        if ratio >= 2.0 {
            return with_interval(self.ratio, number, " times as long");
        }
        fn size(ratio: f64) -> String {
            format!("{:.1}%", (ratio - 1.0).abs() * 100.0)
        }
        fn change(ratio: f64) -> String {
            format!("{} {}", size(ratio), if ratio < 1.0 { "less" } else { "more" })
        }
        let (low, high) = self.ratio.bounds();
        let certainty = if low < 1.0 && high >= 1.0 {
            certainty(self.ratio, change)
        } else {
            // Mirrored above 1, so that the smaller gap comes first.
            certainty(self.ratio.map(|ratio| 1.0 + (ratio - 1.0).abs()), size)
        };
        format!("{} time ({certainty})", change(ratio))
    }
}

/// A sentence that claims something of the cases, or only of their launches if each had but one.
pub fn claim(sentence: &str, within_launch: bool) -> String {
    if within_launch { continued("In these launches, ", sentence) } else { sentence.into() }
}

/// `sentence` after an `opening`, and so without its capital.
pub fn continued(opening: &str, sentence: &str) -> String {
    format!("{opening}{}{}", sentence[..1].to_lowercase(), &sentence[1..])
}

/// How many repetitions could show an `effect`; see [`stats::launches_to_show`]. The `noise` is unknown where
/// there were too few for an interval.
pub fn could_tell(effect: f64, noise: Option<f64>, risk: f64, so_far: usize) -> String {
    match noise.map(|noise| stats::launches_to_show(effect, noise, risk, so_far)) {
        None => format!("It takes at least {MIN_REPETITIONS} repetitions of each case to tell."),
        Some(None) => {
            "Even 1,000 repetitions would not tell at this noise; try longer runs, or a quieter machine."
                .into()
        }
        Some(Some(launches)) if so_far == 1 => {
            format!("About {} repetitions, launched separately, could tell.", number(launches as f64))
        }
        Some(Some(launches)) => format!("About {} repetitions could tell.", number(launches as f64)),
    }
}

/// `1.06 × the floor (95% interval 1.05 to 1.07)`, from `show` and the `unit`.
pub fn with_interval(estimate: Estimate, show: fn(f64) -> String, unit: &str) -> String {
    format!("{}{unit} ({})", show(estimate.value), certainty(estimate, show))
}

fn certainty(estimate: Estimate, show: fn(f64) -> String) -> String {
    let Some((low, high)) = estimate.interval else {
        return format!("an interval needs {MIN_REPETITIONS} repetitions");
    };
    let scope = if estimate.within_launch { ", one launch" } else { "" };
    format!("95% interval {} to {}{scope}", show(low), show(high))
}

/// A case's time as a multiple of the floor, or in microseconds if no floor was timed.
pub fn time_of(case: &Case) -> String {
    match (case.times_copy(), case.time_us) {
        (Some(times_copy), _) => with_interval(times_copy, multiple, " × the floor"),
        (None, Some(time)) => with_interval(time.median, number, " µs"),
        (None, None) => "no time".into(),
    }
}

/// `from 1.06 to 1.35 × the floor`, by the floor of `before`, or `from 275 µs to 351 µs`.
pub fn from_to(before: &Case, after: &Case) -> String {
    let [from, to] = [before, after].map(|case| case.median_us().unwrap_or(f64::NAN));
    match before.floor_us.map(|floor| floor.median.value) {
        Some(floor) => format!("from {} to {} × the floor", multiple(from / floor), multiple(to / floor)),
        None => format!("from {} µs to {} µs", number(from), number(to)),
    }
}
