//! The limits that the user gave. They need no peers, and they find a machine that is slow all over.

use std::collections::{BTreeMap, BTreeSet};

use super::Inquiry;
use super::culprit::{Cause, Measure, Part, Reason};
use super::paths::Class;
use super::ranks::{iteration_time, size_of_job};
use super::suspects;
use crate::results::{Column, PlaceId, group_by};
use crate::stats::median;

/// If more than this many paths miss a limit, and nearly all of their kind do, they are one culprit.
const MOST_PATHS_NAMED: usize = 32;

pub(super) fn judge(inquiry: &mut Inquiry, classes: &[Class]) {
    let criteria = inquiry.criteria;
    let by_job = group_by(classes, |class| &class.job);
    let limits = [
        ("--max-iteration-time", criteria.max_iteration_time, None),
        ("--max-latency", criteria.max_latency, Some(false)),
        ("--min-bandwidth", criteria.min_bandwidth, Some(true)),
    ];
    for (flag, limit, is_rate) in limits {
        let Some(limit) = limit else { continue };
        let (tested, source) = match is_rate {
            Some(is_rate) => {
                (by_job.iter().map(|job| judge_paths(inquiry, job, is_rate, limit)).sum(), "pingpong")
            }
            None => (judge_iterations(inquiry, limit), "a stencil"),
        };
        if tested == 0 {
            inquiry
                .doubts
                .insert(format!("No row has the figure that {flag} limits. Give a file of {source} too."));
        }
    }
}

/// Returns how many jobs it tested.
fn judge_iterations(inquiry: &mut Inquiry, limit: f64) -> usize {
    let results = inquiry.results;
    // Each job's first rank, all its ranks that are known, its size and its time.
    let mut jobs: Vec<(PlaceId, BTreeSet<PlaceId>, usize, f64)> = Vec::new();
    let launches = group_by(&results.parts.ranks, |row| &row.launch);
    let places_of =
        |rows: &[&crate::results::RankRow]| rows.iter().map(|row| row.place).collect::<BTreeSet<_>>();
    for launches in group_by(launches, |rows| (rows[0].case.clone(), places_of(rows))) {
        let (rows, places) = (launches.concat(), places_of(&launches[0]));
        let by_rank = group_by(rows, |row| row.place).into_iter();
        let times = by_rank
            .filter_map(|own| median(&mut own.iter().filter_map(|row| row.iteration_us).collect::<Vec<_>>()));
        let first = places.iter().copied().min_by_key(|&place| inquiry.places[place].rank);
        jobs.extend(
            first
                .zip(times.reduce(f64::max))
                .map(|(first, time)| (first, places.clone(), places.len(), time)),
        );
    }
    let with_rank_rows = jobs.len();
    for case in results.cases.iter().filter(|case| !case.setup.is_pingpong()) {
        let Some(time) = case.median_us() else { continue };
        let (first, size) = (inquiry.place_of(0, &case.setup[Column::Host]), size_of_job(case));
        let same = jobs[..with_rank_rows].iter().find(|job| (job.0, job.2) == (first, size));
        // The ranks' rows say the same, unless this is another case on the same ranks.
        if same.is_none_or(|job| job.3 <= limit) {
            jobs.push((first, same.map_or([first].into(), |job| job.1.clone()), size, time));
        }
    }
    for (first, places, size, time) in &jobs {
        inquiry.judged.extend(places);
        if *time <= limit {
            continue;
        }
        let is_slow = |part: &Part| {
            inquiry.reasons.get(part).is_some_and(|all| all.iter().any(|it| it.cause == Cause::Slow))
        };
        let mut culprits: Vec<_> = places.iter().map(|&place| Part::Rank(place)).filter(is_slow).collect();
        if culprits.is_empty() {
            culprits.push(Part::Job(*first, *size));
        }
        for part in culprits {
            inquiry.blame(part, Reason::beyond_limit(&iteration_time(), *time, limit));
        }
    }
    jobs.len()
}

/// A path counts with the best of its transports. Returns how many it tested.
fn judge_paths(inquiry: &mut Inquiry, classes: &[&Class], is_rate: bool, limit: f64) -> usize {
    let is_worse = |one: f64, other: f64| if is_rate { one < other } else { one > other };
    let mut best: BTreeMap<[PlaceId; 2], (f64, &Measure, &str)> = BTreeMap::new();
    for class in classes {
        for (measure, gauge) in class.measured().filter(|(measure, _)| measure.is_rate == is_rate) {
            for (&ends, figure) in class.paths.iter().zip(&gauge.figures) {
                let Some(figure) = *figure else { continue };
                if best.get(&ends).is_none_or(|known| is_worse(known.0, figure)) {
                    best.insert(ends, (figure, measure, &class.transport));
                }
            }
        }
    }
    inquiry.judged.extend(best.keys().flatten());
    let misses = |ends: &[PlaceId; 2]| is_worse(best[ends].0, limit);

    // The misses go to the culprits that there are, then to the widest parts that mostly miss, and then to their links.
    let mut blamed: BTreeMap<Part, Vec<[PlaceId; 2]>> = BTreeMap::new();
    let mut paths: Vec<_> = best.keys().copied().collect();
    paths.retain(|&ends| {
        inquiry.culprit_on(ends).map(|part| blamed.entry(part).or_default().push(ends)).is_none()
    });
    for crosses in [false, true] {
        let is_such =
            |ends: &[PlaceId; 2]| (inquiry.places[ends[0]].host != inquiry.places[ends[1]].host) == crosses;
        let such = Vec::from_iter(paths.iter().copied().filter(is_such));
        let hosts = BTreeSet::from_iter(such.as_flattened().iter().map(|&end| &inquiry.places[end].host));
        let missed = such.iter().filter(|ends| misses(ends)).count();
        if missed > MOST_PATHS_NAMED && 10 * missed >= 9 * such.len() && (!crosses || hosts.len() > 2) {
            paths.retain(|ends| !is_such(ends));
            blamed.insert(Part::MostLinks { crosses }, such);
        }
    }
    let is_missed = Vec::from_iter(paths.iter().map(misses));
    let mut is_explained = vec![false; paths.len()];
    for (part, own) in suspects::explaining(&paths, &is_missed, &inquiry.places) {
        own.iter().for_each(|&path| is_explained[path] = true);
        blamed.entry(part).or_default().extend(own.iter().map(|&path| paths[path]));
    }
    let paths = paths.into_iter().zip(is_explained).filter(|(_, is_explained)| !is_explained).map(|it| it.0);
    for [a, b] in paths.filter(misses) {
        blamed.entry(Part::Link([a.min(b), a.max(b)])).or_default().push([a, b]);
    }
    for (part, own) in blamed {
        let missed = own.iter().filter(|ends| misses(ends)).map(|ends| best[ends]);
        if let Some((figure, measure, path)) = missed.reduce(|a, b| if is_worse(b.0, a.0) { b } else { a }) {
            let reason = Reason::beyond_limit(measure, figure, limit).on_path(path);
            inquiry.blame(part, reason.qualified(if own.len() > 1 { "at its worst" } else { "" }));
        }
    }
    best.len()
}
