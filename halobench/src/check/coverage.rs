//! What a verdict covers, and the doubts about what it should have covered and does not.

use std::collections::BTreeSet;

use bench_schema::Column::{Host, Hosts};
use bench_schema::RowKind;
use serde::Serialize;

use super::culprit::{MachinePart, others};
use super::paths::Class;
use super::ranks::size_of_job;
use super::{Criteria, Inquiry, MIN_COMPARABLE_PARTS, gpus};
use crate::results::{PlaceId, group_by};
use crate::stats::lower_median;
use crate::wording::{count, list, number, rate};

/// Every number in it is counted from the rows.
#[derive(Serialize)]
pub struct Covered {
    pub first_date: Option<String>,
    pub last_date: Option<String>,
    pub hosts: usize,
    pub gpus: usize,
    pub ranks: usize,
    /// The ranks whose own speed was judged.
    pub ranks_timed: usize,
    /// Those with a link that was measured.
    pub ranks_linked: usize,
    pub links: usize,
    pub link_rates: Vec<LinkRates>,
    /// The ranks' median solo update.
    pub solo_ns_per_cell: Option<f64>,
    /// Whether a baseline has judged every rank that was timed.
    #[serde(skip)]
    are_ranks_in_baseline: bool,
}

/// The range of one kind of link.
#[derive(Serialize)]
pub struct LinkRates {
    /// `within` or `between` hosts.
    pub span: &'static str,
    pub transport: String,
    /// The least and the most.
    pub bandwidth_mb_s: Option<[f64; 2]>,
    pub latency_us: Option<[f64; 2]>,
    /// Whether a baseline has judged all of them.
    #[serde(skip)]
    are_in_baseline: bool,
}

pub(super) fn judge(inquiry: &mut Inquiry, classes: &[Class]) -> Covered {
    let covered = count_all(inquiry, classes);
    if let Some(wanted) = inquiry.criteria.hosts.filter(|&wanted| covered.hosts < wanted) {
        inquiry.doubts.insert(format!(
            "Only {} of {wanted} hosts were measured. Have the launcher put ranks on each, as with \
             `sbatch --ntasks-per-node` or `--launcher 'mpirun --map-by node'`.",
            covered.hosts
        ));
    }
    let of_pingpong = inquiry.logs().into_iter().filter(|log| log.kind == RowKind::Pair);
    let ranks = of_pingpong.map(|log| log.places.len()).max().unwrap_or(0);
    if covered.links > 0 && covered.links < ranks * ranks.saturating_sub(1) / 2 {
        inquiry.notes.insert(format!(
            "Of {} pairs, {} were measured.",
            ranks * (ranks - 1) / 2,
            covered.links
        ));
    }

    let is_open = |place: &PlaceId| {
        !inquiry.judged.contains(place) && !inquiry.reasons.contains_key(&MachinePart::Rank(*place))
    };
    let unjudged = inquiry.ranks.iter().map(|row| row.place).filter(is_open);
    let unjudged = Vec::from_iter(unjudged.map(|place| inquiry.places[place].rank));
    let has_judged_nothing = inquiry.judged.is_empty() && covered.links == 0;
    if inquiry.logs().is_empty() && !inquiry.results.parts.logs.all.is_empty() {
        inquiry.doubts.insert("No run had a safe policy. Run with -a.".into());
    } else if inquiry.doubts.is_empty() && (has_judged_nothing || !unjudged.is_empty()) {
        let whom = if unjudged.is_empty() { "anything".into() } else { others(unjudged, "") };
        inquiry.doubts.insert(format!(
            "There are too few peers to judge the speed of {whom}. Measure {MIN_COMPARABLE_PARTS} or more ranks \
             with the same device, threads and blocks, with --per-rank-csv; or give --max-iteration-time or \
             --baseline."
        ));
    }
    covered
}

fn count_all(inquiry: &Inquiry, classes: &[Class]) -> Covered {
    let parts = &inquiry.results.parts;
    let failures = || inquiry.results.failed_launches.iter().chain(&inquiry.results.retried_launches);
    let dates = || {
        parts
            .logs
            .all
            .iter()
            .flat_map(|log| log.dates)
            .flatten()
            .chain(failures().filter_map(|failed| failed.date))
    };
    let [first_date, last_date] =
        [dates().min(), dates().max()].map(|date| Some(humantime::format_rfc3339_seconds(date?).to_string()));
    let ids = BTreeSet::from_iter(inquiry.logs().iter().flat_map(|log| log.places.values().copied()));
    let places = Vec::from_iter(ids.into_iter().map(|id| parts.places[id].clone()));
    let hosts = gpus::by_host(&places);
    // A job's row names only rank 0's host, and counts the others.
    let names = hosts.iter().map(|host| host.name).chain(inquiry.jobs().map(|case| &case.setup[Host]));
    let of_jobs = inquiry.jobs().filter(|_| hosts.is_empty()).filter_map(|case| case.setup.number(Hosts));
    let ranks = BTreeSet::from_iter(places.iter().map(|place| (place.rank, &place.host))).len();
    let links = classes.iter().flat_map(|class| &class.paths).map(|&[a, b]| [a.min(b), a.max(b)]);
    let mut solo = Vec::from_iter(inquiry.ranks.iter().filter_map(|row| row.solo_ns_per_cell));
    Covered {
        first_date,
        last_date,
        hosts: of_jobs.fold(BTreeSet::from_iter(names).len(), |most, hosts| most.max(hosts as usize)),
        gpus: hosts.iter().filter_map(|host| host.measured).sum(),
        ranks: inquiry.jobs().map(size_of_job).fold(ranks, usize::max),
        ranks_timed: inquiry.judged.len(),
        ranks_linked: BTreeSet::from_iter(links.clone().flatten()).len(),
        links: BTreeSet::from_iter(links).len(),
        link_rates: link_rates(inquiry, classes),
        are_ranks_in_baseline: inquiry.ranks.iter().all(|row| inquiry.ranks_in_baseline.contains(&row.place)),
        solo_ns_per_cell: lower_median(&mut solo),
    }
}

fn link_rates(inquiry: &Inquiry, classes: &[Class]) -> Vec<LinkRates> {
    let members = classes.iter().flat_map(|class| (0..class.paths.len()).map(move |member| (class, member)));
    let rates = |alike: Vec<(&Class, usize)>| {
        let range = |is_rate| {
            let figures =
                || alike.iter().filter_map(|(class, member)| class.measured_by(is_rate)?.1.figures[*member]);
            Some([figures().reduce(f64::min)?, figures().reduce(f64::max)?])
        };
        let (class, member) = alike[0];
        LinkRates {
            span: class.span(),
            transport: class.transports[member].into(),
            bandwidth_mb_s: range(true),
            latency_us: range(false),
            are_in_baseline: alike.iter().all(|(class, member)| {
                class.measured().all(|(measure, _)| {
                    inquiry.paths_in_baseline.contains(&(class.paths[*member], measure.key))
                })
            }),
        }
    };
    group_by(members, |(class, member)| (class.crosses, class.transports[*member]))
        .into_iter()
        .map(rates)
        .collect()
}

impl Covered {
    /// `Measured on 2026-12-29 at 23:03 UTC: 2 hosts, 8 GPUs, 8 ranks and 28 links.`
    pub fn sentence(&self) -> String {
        let day = |date: &String| date[..10].to_owned();
        let when = match (&self.first_date, &self.last_date) {
            (Some(first), Some(last)) if day(first) != day(last) => {
                format!("from {} to {} at {} UTC", day(first), day(last), &last[11..16])
            }
            (_, Some(last)) => format!("on {} at {} UTC", day(last), &last[11..16]),
            _ => "at an unknown date".into(),
        };
        let counts = [(self.hosts, "host"), (self.gpus, "GPU"), (self.ranks, "rank"), (self.links, "link")];
        let counted =
            list(counts.iter().filter(|(many, _)| *many > 0).map(|&(many, noun)| count(many, noun)));
        let of_some = |some: usize, what: &str| match (1..self.ranks).contains(&some) {
            true => format!(" Only {some} of the ranks {what}."),
            false => String::new(),
        };
        let left_out = match (self.ranks_timed, self.links) {
            (0, 1..) => " Only the links' speed was judged, not the ranks' own.",
            (1.., 0) if self.ranks > 1 => " Only the ranks' own speed was judged, not the links'.",
            _ => "",
        };
        let in_part = of_some(self.ranks_timed, "had their own speed judged")
            + &of_some(self.ranks_linked, "had a link measured");
        match counted.is_empty() {
            true => format!("Launched {when}, and nothing was measured."),
            false => format!("Measured {when}: {counted}.{left_out}{in_part}"),
        }
    }

    /// Peers cannot show a machine that is slow all over. This gives the figures that nothing else has judged.
    pub fn what_only_peers_judged(&self, criteria: &Criteria) -> Option<String> {
        let mut figures = Vec::new();
        for LinkRates { span, transport, bandwidth_mb_s, latency_us, .. } in
            self.link_rates.iter().filter(|it| !it.are_in_baseline)
        {
            let open = |is_rate| criteria.link_limit(is_rate, *span == "between").is_none();
            let range =
                |[least, most]: [String; 2]| if least == most { least } else { format!("{least} to {most}") };
            let bandwidth = bandwidth_mb_s.filter(|_| open(true)).map(|ends| range(ends.map(rate)));
            let latency = latency_us.filter(|_| open(false)).map(|ends| range(ends.map(number)) + " µs");
            let both = list(bandwidth.into_iter().chain(latency));
            let over = if transport.is_empty() { String::new() } else { format!(" over {transport}") };
            figures.extend((!both.is_empty()).then(|| format!("{span} hosts{over}, {both}")));
        }
        let solo = self
            .solo_ns_per_cell
            .filter(|_| criteria.max_iteration_time.is_none() && !self.are_ranks_in_baseline);
        figures.extend(solo.map(|ns| format!("a rank's update, {} ns per cell", number(ns))));
        (!figures.is_empty()).then(|| {
            format!(
                "No limit or baseline was given for these, so all parts may be equally slow: {}.",
                figures.join("; ")
            )
        })
    }
}
