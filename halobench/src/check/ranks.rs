//! Slow ranks.
//!
//! Every rank of a job takes as long for an iteration as the slowest, so that time blames nobody. What tells them
//! apart is their own work: the solo update, the time that they do not spend waiting, and their copy of their cells.

use std::collections::BTreeSet;

use super::culprit::{Cause, MachinePart, Measure, Reason};
use super::gauge::{Gauge, Reading, Readings};
use super::peers::{Population, Unit, too_noisy};
use super::{Comparison, Inquiry, MAX_USEFUL_DETECTION_RATIO, MIN_COMPARABLE_PARTS};
use crate::results::{Case, Column, LogId, Place, PlaceId, RankRow, all_except, group_by};
use crate::stats::lower_median;
use crate::wording::count;

/// The usual noise between healthy GPUs; between a host's cores, which share caches and memory and are interrupted;
/// and between ranks that take turns.
const GPU_NOISE: f64 = 0.03;
const CORE_NOISE: f64 = 0.10;
const CROWDED_NOISE: f64 = 0.30;
/// In a shorter run, one interruption can double a rank's time at work.
const MIN_JUDGED_RUN_US: f64 = 1e5;
/// Fixed costs and caches weigh differently on a share that is this many times larger or smaller than most.
const MAX_SHARE_RATIO: f64 = 1.5;
/// The same for the number of blocks in a solo update, and for each of their sides.
const MAX_BLOCKS_RATIO: f64 = 1.34;

/// Each rank of a class beside its peers.
#[derive(Clone)]
pub struct RankPlot {
    pub what: String,
    pub measure: String,
    /// Each rank, its time as a multiple of its peers' median, and whether it was named.
    pub ranks: Vec<(Place, f64, bool)>,
    pub names_from: f64,
}

fn time(key: &'static str, name: &str, unit: &'static str) -> Measure {
    Measure { key, name: name.into(), unit, is_rate: false }
}

pub fn iteration_time() -> Measure {
    time("avg_iter_us", "time per iteration", "µs")
}

pub(super) fn judge(inquiry: &mut Inquiry) -> Vec<RankPlot> {
    let places = &inquiry.results.parts.places;
    let mut rows = inquiry.ranks.clone();
    rows.retain(|row| places[row.place].device_name != "cuda-sim");
    if rows.len() < inquiry.ranks.len() {
        inquiry.notes.insert("A simulated device has no speed to judge.".into());
    }
    let like = |row: &&RankRow| (row.case.clone(), places[row.place].device_name.clone(), row.threads);
    rows.sort_by_cached_key(|row| (like(row), places[row.place].clone()));
    let classes = group_by(rows, like);
    let classes = classes.iter().flat_map(|rows| with_like_blocks(rows));
    let mut plots: Vec<_> = classes.filter_map(|members| judge_class(inquiry, &members)).collect();
    plots.extend(judge_jobs(inquiry));
    plots.sort_by_key(|plot| !plot.ranks.iter().any(|(.., is_named)| *is_named));
    plots
}

/// A cell costs more in a small or narrow block, so only ranks with like blocks are peers. `rows` are in the order of
/// their places, and each member of a class is the rows of one place.
fn with_like_blocks<'a, 'b>(rows: &'b [&'a RankRow]) -> Vec<Vec<&'b [&'a RankRow]>> {
    // Rows of an earlier release give only the mean size of a rank's blocks, and after a migration not even that.
    let blocks = |row: &RankRow| match row.cells.zip(row.chares).filter(|_| !row.has_uneven_load) {
        Some((cells, chares)) if row.solo_blocks.is_empty() => vec![(cells / chares.max(1.0)) as u32],
        _ => row.solo_blocks.clone(),
    };
    let mut equal = group_by(rows.chunk_by(|a, b| a.place == b.place), |own| blocks(own[0]));
    equal.sort_by_key(|members| std::cmp::Reverse(members.len()));
    let mut classes: Vec<Vec<&[&RankRow]>> = Vec::new();
    for members in equal {
        let is_near = |(a, b): (u32, u32)| f64::from(a.max(b)) <= MAX_BLOCKS_RATIO * f64::from(a.min(b));
        let is_like = |class: &&mut Vec<&[&RankRow]>| {
            blocks(class[0][0]).into_iter().zip(blocks(members[0][0])).all(is_near)
        };
        match classes.iter_mut().find(is_like) {
            Some(class) => class.extend(members),
            None => classes.push(members),
        }
    }
    classes.iter_mut().for_each(|class| class.sort_by_key(|own| own[0].place));
    classes
}

/// The gauges of some ranks' own work. Each member is the rows of one rank.
pub(super) fn gauges(members: &[&[&RankRow]], is_gpu: bool, tolerance: f64) -> Vec<Gauge> {
    let rows = members.concat();
    let (is_crowded, share) =
        (rows.iter().any(|row| row.is_crowded), |row: &RankRow| row.cells.or(row.chares));
    let usual_share = lower_median(&mut rows.iter().filter_map(|row| share(row)).collect::<Vec<_>>());
    let for_usual_share = |row: &RankRow, time_us: Option<f64>| {
        let ratio = share(row).zip(usual_share).map_or(1.0, |(own, usual)| own / usual);
        (1.0 / MAX_SHARE_RATIO..=MAX_SHARE_RATIO).contains(&ratio).then_some(time_us? / ratio)
    };
    let has_solo = rows.iter().any(|row| row.solo_ns_per_cell.is_some());
    let at_work = |row: &RankRow| Some(row.iteration_us? - row.wait_us?);
    // A PE also waits for its GPU, so there its own work matters only if that is what holds some rank back.
    let work_matters =
        !is_gpu || rows.iter().any(|row| at_work(row) > row.iteration_us.map(|whole| whole / 2.0));
    let work = |row: &RankRow| {
        let is_short =
            row.iterations.zip(row.iteration_us).is_some_and(|(n, each)| n * each < MIN_JUDGED_RUN_US);
        let time_us = row.busy_update_us.or(at_work(row).filter(|_| work_matters));
        for_usual_share(row, time_us.filter(|_| !(row.has_uneven_load || is_short && has_solo)))
    };
    let readings = |figure: &dyn Fn(&RankRow) -> Option<f64>| {
        let all =
            members.iter().enumerate().flat_map(|(member, own)| own.iter().map(move |row| (member, row)));
        all.filter_map(|(member, row)| reading(member, (row.log, row.rep), figure(row)?)).collect::<Vec<_>>()
    };
    let own_noise = if is_gpu { GPU_NOISE } else { CORE_NOISE };
    let shared_noise = if is_crowded { CROWDED_NOISE } else { own_noise };
    let work_noise =
        if rows[0].busy_update_us.is_some() { shared_noise } else { shared_noise.max(CORE_NOISE) };
    let of = |measure, usual_noise, all| Readings {
        measure,
        usual_noise,
        allowance: 0.0,
        is_often_disturbed: false,
        all,
    };
    let mut measured = vec![
        of(
            time("solo_ns_per_cell", "solo update", "ns per cell"),
            own_noise,
            readings(&|row| row.solo_ns_per_cell),
        ),
        of(time("work_us", "time at work", "µs per iteration"), work_noise, readings(&work)),
        of(
            time("floor_us", "copy of its cells", "µs"),
            shared_noise,
            readings(&|row| for_usual_share(row, row.floor_us)),
        ),
    ];
    // A solo update is so brief that a busy sibling of its core can slow all its samples.
    measured[0].is_often_disturbed = !is_gpu;
    // Where ranks take turns, only the solo update is short enough to fit in one.
    measured.truncate(if is_crowded && has_solo { 1 } else { measured.len() });
    Gauge::all(members.len(), measured, tolerance)
}

/// `4 ranks on NVIDIA H100 (a label)`.
pub(super) fn describe(ranks: usize, place: &Place, label: &str) -> String {
    let on = if place.device_name.is_empty() { String::new() } else { format!(" on {}", place.device_name) };
    let label = if label.is_empty() { String::new() } else { format!(" ({label})") };
    format!("{}{on}{label}", count(ranks, "rank"))
}

fn judge_class(inquiry: &mut Inquiry, members: &[&[&RankRow]]) -> Option<RankPlot> {
    let place = &inquiry.places[members[0][0].place];
    let what = describe(members.len(), place, &members[0][0].label);
    let gauges = gauges(members, !place.gpu.is_empty(), inquiry.criteria.tolerance());
    let members: Vec<_> = members
        .iter()
        .map(|own| (MachinePart::Rank(own[0].place), own[0].place, &own[0].transport[..]))
        .collect();
    compare(inquiry, what, &members, &gauges)
}

fn reading(member: usize, moment: (LogId, u32), time: f64) -> Option<Reading> {
    (time > 0.0).then(|| Reading { member, moment, slowness: time.ln(), shown: Some(time) })
}

/// Each member is a part, the place that stands for it, and its transport.
fn compare(
    inquiry: &mut Inquiry,
    what: String,
    members: &[(MachinePart, PlaceId, &str)],
    gauges: &[Gauge],
) -> Option<RankPlot> {
    if members.len() < MIN_COMPARABLE_PARTS {
        return None;
    }
    let units = (0..members.len()).map(Unit::Member).collect();
    let population = Population::new(gauges, units, members.len(), inquiry.criteria.tolerance());
    let (mut named, mut telling) = (BTreeSet::new(), None);
    for (member, (part, _, transport)) in members.iter().enumerate() {
        let mut reasons = population.reasons_against(&[member]);
        if reasons.is_empty() {
            reasons.extend(gauges.iter().filter_map(|gauge| gauge.spell_of(member)));
        }
        for reason in reasons {
            named.insert(member);
            telling.get_or_insert(reason.measure);
            inquiry.blame(part.clone(), reason.on_path(transport));
        }
    }
    let healthy = (0..members.len()).filter(|member| !named.contains(member)).map(Unit::Member).collect();
    let (sharpest, norm, names_from) =
        Population::new(gauges, healthy, members.len(), inquiry.criteria.tolerance()).sharpest()?;
    let is_settled = inquiry.criteria.max_iteration_time.is_some()
        || members.iter().all(|(_, place, _)| inquiry.ranks_in_baseline.contains(place));
    if inquiry.is_sharp(names_from) {
        inquiry.comparisons.push(Comparison {
            what: what.clone(),
            parts: members.len(),
            names_from,
            against: "peers",
        });
        let scored =
            (0..members.len()).filter(|&member| gauges.iter().any(|gauge| gauge.scores[member].is_some()));
        inquiry.judged.extend(scored.map(|member| members[member].1));
    } else {
        inquiry.remark(too_noisy(&what, names_from), is_settled);
    }
    let far_faster = norm.centre - MAX_USEFUL_DETECTION_RATIO.max(names_from).ln();
    if sharpest.scores.iter().flatten().any(|&score| score < far_faster) {
        let remark = format!(
            "Of {what}, one is more than twice as fast as most, so most may be slow. Give --max-iteration-time or \
             --baseline to settle that."
        );
        inquiry.remark(remark, is_settled);
    }
    let shows_culprit =
        |gauge: &&Gauge| telling.is_some() && gauge.measure.as_ref().map(|it| it.key) == telling;
    let gauge = gauges.iter().find(shows_culprit).unwrap_or(sharpest);
    let centre = gauge.median_score()?;
    let dot = |(member, score): (usize, &Option<f64>)| {
        Some((inquiry.places[members[member].1].clone(), ((*score)? - centre).exp(), named.contains(&member)))
    };
    let measure =
        gauge.measure.as_ref().map_or("all measures together".into(), |measure| measure.name.clone());
    Some(RankPlot {
        what,
        measure,
        ranks: gauge.scores.iter().enumerate().filter_map(dot).collect(),
        names_from,
    })
}

pub fn size_of_job(case: &Case) -> usize {
    case.setup.number(Column::Ranks).map_or(1, |ranks| ranks.max(1.0) as usize)
}

/// With only the jobs' rows, the peers are runs of one command line on different hosts. A job also keeps the ranks
/// that it warned of.
fn judge_jobs(inquiry: &mut Inquiry) -> Vec<RankPlot> {
    let results = inquiry.results;
    let cases = Vec::from_iter(inquiry.jobs().filter(|case| !results.parts.has_ranks_of(case)));
    let cases = || cases.iter().copied();
    for case in cases().filter(|case| size_of_job(case) >= MIN_COMPARABLE_PARTS) {
        for &rank in &case.slow_ranks {
            let is_on_known_host = rank == 0 || case.setup.is_default(Column::Hosts);
            let place = inquiry.place_of(rank, if is_on_known_host { &case.setup[Column::Host] } else { "" });
            let text = "it took twice as long as its peers or more, in most repetitions; --per-rank-csv has the figures";
            let reason = Reason { cause: Cause::Slow, ..Reason::wrong("slow_ranks", None, text.into()) };
            inquiry.blame(MachinePart::Rank(place), reason.on_path(&case.setup[Column::Transport]));
        }
    }
    let alike = all_except(&[&[Column::Label, Column::Host, Column::Nic]]);
    let timed = cases().filter(|case| case.time_us.is_some());
    let mut plots = Vec::new();
    for class in group_by(timed, |case| case.setup.key(&alike)) {
        let hosts = group_by(class, |case| &case.setup[Column::Host]);
        if hosts.len() < MIN_COMPARABLE_PARTS {
            continue;
        }
        let setup = &hosts[0][0].setup;
        let member = |cases: &Vec<&Case>| {
            let place = inquiry.place_of(0, &cases[0].setup[Column::Host]);
            (MachinePart::Job(place, size_of_job(cases[0])), place, &setup[Column::Transport])
        };
        let members: Vec<_> = hosts.iter().map(member).collect();
        let times = hosts.iter().enumerate().flat_map(|(member, cases)| {
            cases.iter().filter_map(move |case| reading(member, (0, 0), case.median_us()?))
        });
        let noise = if setup.is(Column::Device, "cuda") { GPU_NOISE } else { CORE_NOISE };
        let readings = Readings {
            measure: iteration_time(),
            usual_noise: noise,
            allowance: 0.0,
            is_often_disturbed: false,
            all: times.collect(),
        };
        let gauges = Gauge::all(members.len(), vec![readings], inquiry.criteria.tolerance());
        let what = format!("the jobs of {}", count(members.len(), "host"));
        plots.extend(compare(inquiry, what, &members, &gauges));
    }
    plots
}
