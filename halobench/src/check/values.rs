//! Wrong values, and where they began.
//!
//! A message is sealed by its sender, so only a fault between that seal and the reader's check makes it bad. The cells
//! that are computed from it are wrong too, but the messages that carry them on are sealed rightly. So the rank that
//! saw a bad message is where the error entered, and a rank with only wrong cells is one that it spread to.

use std::collections::{BTreeMap, BTreeSet};

use super::Inquiry;
use super::culprit::{Part, Reason, others};
use super::ranks::size_of_job;
use crate::results::{Case, Column, PlaceId, RankRow, Verdict, group_by};
use crate::wording::count;

/// What one rank read.
#[derive(Default)]
struct Seen {
    /// 0 if only the senders are known.
    bad_messages: u64,
    senders: BTreeSet<PlaceId>,
    path: String,
}

pub(super) fn judge(inquiry: &mut Inquiry) {
    let results = inquiry.results;
    for launch in group_by(&results.parts.ranks, |row| &row.launch) {
        judge_launch(inquiry, &launch);
    }
    let has_ranks_to_blame = !inquiry.reasons.is_empty();
    judge_pairs(inquiry);
    for case in results.cases.iter().filter(|case| !case.setup.is_pingpong()) {
        if case.check_missed_a_fault() {
            inquiry.doubts.insert(
                "A run passed although a halo was corrupted on purpose, so no pass can be trusted.".into(),
            );
        }
        if case.verdict == Verdict::Fail {
            judge_job(inquiry, case, has_ranks_to_blame);
        }
    }
    let verdicts = results.cases.iter().map(|case| case.verdict);
    if verdicts.chain(results.parts.ranks.iter().map(|row| row.verdict)).any(|it| it == Verdict::Unverified) {
        inquiry.notes.insert("Some runs checked no values, so they say only how fast the machine is.".into());
    }
}

fn judge_launch(inquiry: &mut Inquiry, rows: &[&RankRow]) {
    let places: BTreeMap<_, _> = rows.iter().map(|row| (inquiry.places[row.place].rank, row.place)).collect();
    let (mut readers, mut wrong_cells) = (BTreeMap::<_, Seen>::new(), BTreeMap::<_, u64>::new());
    for row in
        rows.iter().filter(|row| row.verdict == Verdict::Fail || row.bad_messages > 0 || row.bad_cells > 0)
    {
        let cells = wrong_cells.entry(row.place).or_default();
        *cells = row.bad_cells.max(*cells);
        if row.bad_messages > 0 {
            let seen = readers.entry(row.place).or_default();
            seen.bad_messages = seen.bad_messages.saturating_add(row.bad_messages);
            seen.senders.extend(row.bad_routes.iter().filter_map(|[sender, _]| places.get(sender)));
            seen.path.clone_from(&row.transport);
        }
    }
    let spread_from = |inquiry: &Inquiry, is_origin: &dyn Fn(&PlaceId) -> bool| {
        let reached = wrong_cells.keys().filter(|place| !is_origin(place));
        Some(reached.map(|&place| inquiry.places[place].rank).collect::<Vec<_>>())
            .filter(|ranks| !ranks.is_empty())
    };
    if !readers.is_empty() {
        let spread = spread_from(inquiry, &|place| readers.contains_key(place))
            .map(|ranks| format!("; the error then spread to {}", others(ranks, "other ")));
        return blame_readers(inquiry, &readers, &spread.unwrap_or_default());
    }
    // An error spreads by a few cells in each iteration, so its origin usually has the most.
    let Some((&place, &most)) = wrong_cells.iter().max_by_key(|(_, cells)| **cells) else { return };
    let spread = spread_from(inquiry, &|other| *other == place)
        .map(|ranks| format!("; it is the likeliest origin, since {} have no more", others(ranks, "other ")));
    let text = match most {
        0 => "its checks failed; see the run's own output".into(),
        _ => format!(
            "{} differed from the reference, and no message was found bad{}",
            count(most as usize, "cell"),
            spread.unwrap_or_default()
        ),
    };
    inquiry.blame(Part::Rank(place), Reason::wrong("bad_cells", Some(most), text));
}

/// Blames each reader. But where several ranks read bad messages from one sender alone, that sender is to blame.
fn blame_readers(inquiry: &mut Inquiry, readers: &BTreeMap<PlaceId, Seen>, postscript: &str) {
    let only_sender = |seen: &Seen| seen.senders.first().copied().filter(|_| seen.senders.len() == 1);
    let messages =
        |bad: u64| if bad == 0 { "bad messages".into() } else { count(bad as usize, "bad message") };
    for alike in group_by(readers, |(_, seen)| only_sender(seen)) {
        let rank = |place: &PlaceId| inquiry.places[*place].rank;
        let sender = only_sender(alike[0].1);
        let afar: Vec<_> =
            alike.iter().filter(|(reader, _)| Some(**reader) != sender).map(|it| rank(it.0)).collect();
        let mut blamed = Vec::new();
        if let Some(sender) = sender.filter(|_| afar.len() > 1) {
            let bad = alike.iter().fold(0, |sum: u64, (_, seen)| sum.saturating_add(seen.bad_messages));
            let text =
                format!("it sent {} to {}, and nobody else did", messages(bad), others(afar, "other "));
            blamed.push((sender, bad, text, &alike[0].1.path[..]));
        } else {
            for &(&reader, seen) in &alike {
                let peers: Vec<_> =
                    seen.senders.iter().filter(|&&sender| sender != reader).map(rank).collect();
                let (from, path) = match (peers.is_empty(), seen.senders.is_empty()) {
                    (false, _) => (format!(" from {}", others(peers, "other ")), &seen.path[..]),
                    (true, false) => (" from its own chares".into(), "local"),
                    (true, true) => (String::new(), &seen.path[..]),
                };
                blamed.push((
                    reader,
                    seen.bad_messages,
                    format!("it read {}{from}", messages(seen.bad_messages)),
                    path,
                ));
            }
        }
        for (place, bad, text, path) in blamed {
            let reason = Reason::wrong("bad_messages", (bad > 0).then_some(bad), text + postscript);
            inquiry.blame(Part::Rank(place), reason.on_path(path));
        }
    }
}

fn judge_pairs(inquiry: &mut Inquiry) {
    let parts = &inquiry.results.parts;
    let (mut readers, mut links) = (BTreeMap::<_, Seen>::new(), BTreeMap::new());
    for row in parts.pairs.iter().filter(|row| row.verdict == Verdict::Fail) {
        let (path, [a, b]) = (&parts.setups[row.setup][Column::Transport], row.ends);
        let Some(counts) = row.bad_messages.filter(|counts| *counts != [0, 0]) else {
            links.insert([a.min(b), a.max(b)], path);
            continue;
        };
        for (reader, sender, bad) in [(a, b, counts[0]), (b, a, counts[1])].into_iter().filter(|it| it.2 > 0)
        {
            let seen = readers.entry(reader).or_default();
            (seen.bad_messages, seen.path) = (seen.bad_messages.saturating_add(bad), path.into());
            seen.senders.insert(sender);
        }
    }
    blame_readers(inquiry, &readers, "");
    // These rows do not say which end read the bad messages. A rank that is in several of them is the likelier cause.
    let mut failures = BTreeMap::<_, usize>::new();
    links.keys().flatten().for_each(|&end| *failures.entry(end).or_default() += 1);
    for (ends, path) in links {
        let (most, end) = ends.map(|end| (failures[&end], end)).into_iter().max().unwrap_or_default();
        let (part, text) = match most {
            1 => (Part::Link(ends), "it carried bad messages".into()),
            _ => (Part::Rank(end), format!("{} of its links carried bad messages", most)),
        };
        inquiry.blame(part, Reason::wrong("bad_messages", None, text).on_path(path));
    }
}

/// A job's row says less than its ranks' rows, so it adds only what those have not named.
fn judge_job(inquiry: &mut Inquiry, case: &Case, has_ranks_to_blame: bool) {
    let (setup, host) = (&case.setup, &case.setup[Column::Host]);
    if setup.can_race() {
        inquiry.notes.insert(format!(
            "The {} policy races, so its wrong values are no evidence against the machine. Run with -a.",
            &setup[Column::Reuse]
        ));
    }
    let mut readers = BTreeMap::<_, Seen>::new();
    for route in &case.bad_routes {
        let [sender, reader] = route.map(|rank| {
            inquiry.place_of(rank, if rank == 0 || setup.is_usual(Column::Hosts) { host } else { "" })
        });
        let parts = &inquiry.results.parts;
        if !(has_ranks_to_blame && parts.ranks.iter().any(|row| row.place == reader && row.bad_messages > 0))
        {
            let seen = readers.entry(reader).or_default();
            seen.senders.insert(sender);
            seen.path = setup[Column::Transport].into();
        }
    }
    blame_readers(inquiry, &readers, "");
    if case.bad_routes.is_empty() && !has_ranks_to_blame {
        let failed =
            format!("{} of {} failed verification", case.failed_runs, count(case.runs, "repetition"));
        let (part, text) = match size_of_job(case) {
            1 => (Part::Rank(inquiry.place_of(0, host)), failed),
            _ => (Part::SomeRank(host.into()), format!("{failed}; the file of --per-rank-csv shows where")),
        };
        inquiry.blame(part, Reason::wrong("failed_runs", Some(case.failed_runs as u64), text));
    }
}
