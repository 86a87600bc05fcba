//! The limits that the user gave. They need no peers, and they find a machine that is slow all over.

use std::collections::{BTreeMap, BTreeSet};

use bench_schema::RowKind;

use super::culprit::{Cause, MachinePart, Measure, Reason};
use super::paths::Class;
use super::ranks::{iteration_time, size_of_job};
use super::suspects;
use super::{Criteria, Inquiry};
use crate::results::{Column, PlaceId, RankRow, group_by};
use crate::stats::median;

pub(super) fn judge(inquiry: &mut Inquiry, classes: &[Class]) {
    let criteria = inquiry.criteria;
    let has_rows = |kind| inquiry.results.parts.logs.all.iter().any(|log| log.kind == kind);
    // If the rows are there but were left out, another doubt says why.
    let remedy =
        |source, is_there| if is_there { String::new() } else { format!(" Give a file of {source} too.") };
    let [of_stencil, of_pingpong] = [
        remedy("a stencil", has_rows(RowKind::Job) || has_rows(RowKind::Rank)),
        remedy("pingpong", has_rows(RowKind::Pair)),
    ];
    if criteria.max_iteration_time.is_some_and(|limit| judge_iterations(inquiry, limit) == 0) {
        inquiry.doubts.insert(format!("No row has the figure that --max-iteration-time limits.{of_stencil}"));
    }
    let hosts = BTreeSet::from_iter(inquiry.places.iter().map(|place| &place.host)).len();
    for is_rate in [false, true] {
        let (flag, [within, between]) = (
            Criteria::link_flag(is_rate),
            [false, true].map(|crosses| criteria.link_limit(is_rate, crosses)),
        );
        if within.or(between).is_none() {
            continue;
        }
        let by_job = group_by(classes, |class| &class.job);
        if by_job.iter().map(|job| judge_paths(inquiry, job, is_rate)).sum::<usize>() == 0 {
            inquiry.doubts.insert(format!("No row has the figure that {flag} limits.{of_pingpong}"));
        } else if between.is_some()
            && (hosts > 1 || between != within)
            && !classes.iter().any(|class| class.crosses)
        {
            inquiry.remark(
                format!("No link between hosts was measured, so {flag} has tested none."),
                hosts == 1,
            );
        }
    }
}

/// Returns how many jobs it tested.
fn judge_iterations(inquiry: &mut Inquiry, limit: f64) -> usize {
    // Each job's first rank, all its ranks that are known, its size and its time.
    let mut jobs: Vec<(PlaceId, BTreeSet<PlaceId>, usize, f64)> = Vec::new();
    let launches = group_by(inquiry.ranks.clone(), |row| row.log);
    let places_of = |rows: &[&RankRow]| rows.iter().map(|row| row.place).collect::<BTreeSet<_>>();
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
    for case in inquiry.jobs() {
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
        let is_slow = |part: &MachinePart| {
            inquiry
                .reasons
                .get(part)
                .is_some_and(|all| all.iter().any(|it| [Cause::Slow, Cause::Drift].contains(&it.cause)))
        };
        let mut culprits: Vec<_> =
            places.iter().map(|&place| MachinePart::Rank(place)).filter(is_slow).collect();
        if culprits.is_empty() {
            culprits.push(MachinePart::Job(*first, *size));
        }
        for part in culprits {
            inquiry.blame(part, Reason::beyond_limit(&iteration_time(), *time, limit));
        }
    }
    jobs.len()
}

/// A path counts with the best of its transports. Returns how many it tested.
fn judge_paths(inquiry: &mut Inquiry, classes: &[&Class], is_rate: bool) -> usize {
    struct Tested<'a> {
        figure: f64,
        limit: f64,
        measure: &'a Measure,
        transport: &'a str,
    }
    let is_worse = |one: f64, other: f64| if is_rate { one < other } else { one > other };
    let mut best: BTreeMap<[PlaceId; 2], Tested> = BTreeMap::new();
    for class in classes {
        let limit = inquiry.criteria.link_limit(is_rate, class.crosses);
        let Some((limit, (measure, gauge))) = limit.zip(class.measured_by(is_rate)) else { continue };
        for ((&ends, figure), transport) in class.paths.iter().zip(&gauge.figures).zip(&class.transports) {
            let Some(figure) = *figure else { continue };
            if best.get(&ends).is_none_or(|known| is_worse(known.figure, figure)) {
                best.insert(ends, Tested { figure, limit, measure, transport });
            }
        }
    }
    let (paths, tested): (Vec<_>, Vec<_>) = best.into_iter().unzip();
    let is_missed = Vec::from_iter(tested.iter().map(|path| is_worse(path.figure, path.limit)));
    for (part, own) in suspects::attribute(inquiry, &paths, &is_missed) {
        let worst = own
            .iter()
            .map(|&path| &tested[path])
            .reduce(|a, b| if is_worse(b.figure, a.figure) { b } else { a });
        let Some(&Tested { figure, limit, measure, transport }) = worst else { continue };
        let reason = Reason::beyond_limit(measure, figure, limit).on_path(transport);
        inquiry.blame(part, reason.qualified(if own.len() > 1 { "at its worst" } else { "" }));
    }
    paths.len()
}
