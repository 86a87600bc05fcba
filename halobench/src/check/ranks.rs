//! Slow ranks.
//!
//! Every rank of a job takes as long for an iteration as the slowest, so that time blames nobody. What tells them
//! apart is their own work: the solo update, the time that they do not spend waiting, and their copy of their cells.

use std::collections::BTreeSet;

use super::culprit::{Cause, Measure, Part, Reason, others};
use super::peers::{Gauge, Population, Reading};
use super::{BLUNTEST_USEFUL, FEWEST_ALIKE, Inquiry};
use crate::results::{Case, Column, Place, PlaceId, RankRow, all_except, group_by};
use crate::stats::lower_median;
use crate::wording::count;

/// The usual noise between healthy GPUs; between a host's cores, which share caches and memory and are interrupted;
/// and between ranks that take turns.
const GPU_NOISE: f64 = 0.03;
const CORE_NOISE: f64 = 0.10;
const CROWDED_NOISE: f64 = 0.30;
/// In a shorter run, one interruption can double a rank's time at work.
const SHORTEST_TELLING_US: f64 = 1e5;
/// Fixed costs and caches weigh differently on a share that is this many times larger or smaller than most.
const WIDEST_LIKE_SHARE: f64 = 1.5;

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
    let parts = &inquiry.results.parts;
    let mut rows: Vec<_> =
        parts.ranks.iter().filter(|row| parts.places[row.place].device_name != "cuda-sim").collect();
    if rows.len() < parts.ranks.len() {
        inquiry.notes.insert("A simulated device has no speed to judge.".into());
    }
    let like = |row: &&RankRow| (row.case.clone(), parts.places[row.place].device_name.clone(), row.threads);
    rows.sort_by_cached_key(|row| (like(row), parts.places[row.place].clone()));
    let classes = group_by(rows, like);
    for of_case in group_by(&classes, |rows| &rows[0].case) {
        let ranks =
            |rows: &[&RankRow]| BTreeSet::from_iter(rows.iter().map(|row| parts.places[row.place].rank));
        let is_few = |rows: &&&Vec<&RankRow>| rows.chunk_by(|a, b| a.place == b.place).count() < FEWEST_ALIKE;
        let odd: Vec<_> = of_case.iter().filter(is_few).flat_map(|rows| ranks(rows)).collect();
        if of_case.len() > 1 && !odd.is_empty() {
            let remark = format!(
                "There are too few peers with the same device and threads to judge {}. Measure more like them, or \
                 give --max-iteration-time.",
                others(odd, "")
            );
            inquiry.remark(remark, inquiry.criteria.max_iteration_time.is_some());
        }
    }
    let mut plots: Vec<_> = classes.iter().filter_map(|rows| judge_class(inquiry, rows)).collect();
    plots.extend(judge_jobs(inquiry));
    plots.sort_by_key(|plot| !plot.ranks.iter().any(|(.., is_named)| *is_named));
    plots
}

/// `rows` are in the order of their places.
fn judge_class(inquiry: &mut Inquiry, rows: &[&RankRow]) -> Option<RankPlot> {
    let members: Vec<_> = rows.chunk_by(|a, b| a.place == b.place).collect();
    let place = &inquiry.places[rows[0].place];
    let (is_gpu, is_crowded) = (!place.gpu.is_empty(), rows.iter().any(|row| row.is_crowded));
    let usual_share = lower_median(&mut rows.iter().filter_map(|row| row.share).collect::<Vec<_>>());
    let for_usual_share = |row: &RankRow, time_us: Option<f64>| {
        let ratio = row.share.zip(usual_share).map_or(1.0, |(own, usual)| own / usual);
        (1.0 / WIDEST_LIKE_SHARE..=WIDEST_LIKE_SHARE).contains(&ratio).then_some(time_us? / ratio)
    };
    let has_solo = rows.iter().any(|row| row.solo_ns_per_cell.is_some());
    let at_work = |row: &RankRow| Some(row.iteration_us? - row.wait_us?);
    // A PE also waits for its GPU, so there its own work matters only if that is what holds some rank back.
    let work_matters =
        !is_gpu || rows.iter().any(|row| at_work(row) > row.iteration_us.map(|whole| whole / 2.0));
    let work = |row: &RankRow| {
        let is_short =
            row.iterations.zip(row.iteration_us).is_some_and(|(n, each)| n * each < SHORTEST_TELLING_US);
        let time_us = row.busy_update_us.or(at_work(row).filter(|_| work_matters));
        for_usual_share(row, time_us.filter(|_| !(row.has_uneven_load || is_short && has_solo)))
    };
    let readings = |figure: &dyn Fn(&RankRow) -> Option<f64>| {
        let all =
            members.iter().enumerate().flat_map(|(member, own)| own.iter().map(move |row| (member, row)));
        all.filter_map(|(member, row)| reading(member, row.rep, figure(row)?)).collect::<Vec<_>>()
    };
    let own_noise = if is_gpu { GPU_NOISE } else { CORE_NOISE };
    let shared_noise = if is_crowded { CROWDED_NOISE } else { own_noise };
    let work_noise =
        if rows[0].busy_update_us.is_some() { shared_noise } else { shared_noise.max(CORE_NOISE) };
    let mut measured = vec![
        (
            time("solo_ns_per_cell", "solo update", "ns per cell"),
            own_noise,
            readings(&|row| row.solo_ns_per_cell),
        ),
        (time("work_us", "time at work", "µs per iteration"), work_noise, readings(&work)),
        (
            time("floor_us", "copy of its cells", "µs"),
            shared_noise,
            readings(&|row| for_usual_share(row, row.floor_us)),
        ),
    ];
    // Where ranks take turns, only the solo update is short enough to fit in one.
    measured.truncate(if is_crowded && has_solo { 1 } else { measured.len() });
    let on = if place.device_name.is_empty() { String::new() } else { format!(" on {}", place.device_name) };
    let label = if rows[0].label.is_empty() { String::new() } else { format!(" ({})", rows[0].label) };
    let what = format!("{}{on}{label}", count(members.len(), "rank"));
    let members: Vec<_> =
        members.iter().map(|own| (Part::Rank(own[0].place), own[0].place, &own[0].transport[..])).collect();
    compare(inquiry, what, &members, &Gauge::all(members.len(), measured))
}

fn reading(member: usize, rep: u32, time: f64) -> Option<Reading> {
    (time > 0.0).then(|| Reading { member, rep, slowness: time.ln(), shown: Some(time) })
}

/// Each member is a part, the place that stands for it, and its transport.
fn compare(
    inquiry: &mut Inquiry,
    what: String,
    members: &[(Part, PlaceId, &str)],
    gauges: &[Gauge],
) -> Option<RankPlot> {
    if members.len() < FEWEST_ALIKE {
        return None;
    }
    let units = (0..members.len()).map(|member| [member; 2]).collect();
    let population = Population::new(gauges, units, members.len(), inquiry.criteria.tolerance());
    let (mut named, mut telling) = (BTreeSet::new(), None);
    for (member, (part, _, transport)) in members.iter().enumerate() {
        for reason in population.reasons_against(&[member]) {
            named.insert(member);
            telling.get_or_insert(reason.measure);
            inquiry.blame(part.clone(), reason.on_path(transport));
        }
    }
    let healthy =
        (0..members.len()).filter(|member| !named.contains(member)).map(|member| [member; 2]).collect();
    let (sharpest, norm, names_from) =
        Population::new(gauges, healthy, members.len(), inquiry.criteria.tolerance()).sharpest()?;
    if inquiry.compared(
        what.clone(),
        members.len(),
        names_from,
        inquiry.criteria.max_iteration_time.is_some(),
    ) {
        let scored =
            (0..members.len()).filter(|&member| gauges.iter().any(|gauge| gauge.scores[member].is_some()));
        inquiry.judged.extend(scored.map(|member| members[member].1));
    }
    let far_faster = norm.centre - BLUNTEST_USEFUL.max(names_from).ln();
    if sharpest.scores.iter().flatten().any(|&score| score < far_faster) {
        let remark = format!(
            "Of {what}, one is more than twice as fast as most, so most may be slow. Give --max-iteration-time to settle that."
        );
        inquiry.remark(remark, inquiry.criteria.max_iteration_time.is_some());
    }
    let shows_culprit =
        |gauge: &&Gauge| telling.is_some() && gauge.measure.as_ref().map(|it| it.key) == telling;
    let gauge = gauges.iter().find(shows_culprit).unwrap_or(sharpest);
    let centre = lower_median(&mut gauge.scores.iter().flatten().copied().collect::<Vec<_>>())?;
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
    let cases = || results.cases.iter().filter(|case| !results.parts.has_ranks_of(case));
    for case in cases().filter(|case| size_of_job(case) >= FEWEST_ALIKE) {
        for &rank in &case.slow_ranks {
            let is_on_known_host = rank == 0 || case.setup.is_usual(Column::Hosts);
            let place = inquiry.place_of(rank, if is_on_known_host { &case.setup[Column::Host] } else { "" });
            let text = "it took twice as long as its peers or more, in most repetitions; --per-rank-csv has the figures";
            let reason = Reason { cause: Cause::Slow, ..Reason::wrong("slow_ranks", None, text.into()) };
            inquiry.blame(Part::Rank(place), reason.on_path(&case.setup[Column::Transport]));
        }
    }
    let alike = all_except(&[&[Column::Label, Column::Host, Column::Nic]]);
    let timed = cases().filter(|case| !case.setup.is_pingpong() && case.time_us.is_some());
    let mut plots = Vec::new();
    for class in group_by(timed, |case| case.setup.key(&alike)) {
        let hosts = group_by(class, |case| &case.setup[Column::Host]);
        if hosts.len() < FEWEST_ALIKE {
            continue;
        }
        let setup = &hosts[0][0].setup;
        let member = |cases: &Vec<&Case>| {
            let place = inquiry.place_of(0, &cases[0].setup[Column::Host]);
            (Part::Job(place, size_of_job(cases[0])), place, &setup[Column::Transport])
        };
        let members: Vec<_> = hosts.iter().map(member).collect();
        let times = hosts.iter().enumerate().flat_map(|(member, cases)| {
            cases.iter().filter_map(move |case| reading(member, 0, case.median_us()?))
        });
        let noise = if setup.is(Column::Device, "cuda") { GPU_NOISE } else { CORE_NOISE };
        let gauges = Gauge::all(members.len(), vec![(iteration_time(), noise, times.collect())]);
        let what = format!("the jobs of {}", count(members.len(), "host"));
        plots.extend(compare(inquiry, what, &members, &gauges));
    }
    plots
}
