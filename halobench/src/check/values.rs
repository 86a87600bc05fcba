//! Wrong values, and where they began.
//!
//! A message is sealed by its sender, so only a fault between that seal and the reader's check makes it bad. The cells
//! that are computed from it are wrong too, but the messages that carry them on are sealed rightly. So the rank that
//! saw a bad message is where the error entered, and a rank with only wrong cells is one that it spread to.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::Inquiry;
use super::culprit::{MachinePart, Reason, others};
use super::ranks::size_of_job;
use crate::results::{Case, Column, Place, PlaceId, RankRow, Verdict, group_by};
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
    let parts = &inquiry.results.parts;
    let ranks = Vec::from_iter(parts.ranks.iter().filter(|row| !inquiry.races(&parts.logs.all[row.log])));
    for launch in group_by(ranks.iter().copied(), |row| row.log) {
        judge_launch(inquiry, &launch);
    }
    judge_pairs(inquiry);
    let failed_ranks = ranks.iter().filter(|row| has_failed(row));
    let failed_launches = BTreeSet::from_iter(failed_ranks.map(|row| &parts.logs.all[row.log].run_id));
    let has_failed_rank =
        |case: &Case| parts.has_ranks_of(case) && case.run_ids.iter().any(|id| failed_launches.contains(id));
    for case in inquiry.jobs() {
        if case.check_missed_a_fault() {
            inquiry.doubts.insert(
                "A run passed although a halo was corrupted on purpose, so no pass can be trusted.".into(),
            );
        }
        if case.verdict == Verdict::Fail && !has_failed_rank(case) {
            judge_job(inquiry, case);
        }
    }
    let of_rows = ranks.iter().map(|row| row.verdict).chain(parts.pairs.iter().map(|row| row.verdict));
    let verdicts = Vec::from_iter(inquiry.jobs().map(|case| case.verdict).chain(of_rows));
    if verdicts.contains(&Verdict::Inconclusive) {
        let doubt = "The checks of a run were inconclusive. Its own output says why.";
        inquiry.doubts.insert(doubt.into());
    }
    match verdicts.iter().filter(|it| **it == Verdict::Unverified).count() {
        0 => {}
        all if all == verdicts.len() => {
            inquiry.remark("No run checked its values. Run without --verify off.".into(), false)
        }
        _ => inquiry
            .remark("Some runs checked no values, so they say only how fast the machine is.".into(), true),
    }
}

fn has_failed(row: &RankRow) -> bool {
    row.verdict == Verdict::Fail || row.bad_messages > 0 || row.bad_cells > 0
}

/// Each repetition has fresh memory, so an error spreads only within one.
fn judge_launch(inquiry: &mut Inquiry, rows: &[&RankRow]) {
    let places: BTreeMap<_, _> = rows.iter().map(|row| (inquiry.places[row.place].rank, row.place)).collect();
    let (mut readers, mut reached) = (BTreeMap::<_, Seen>::new(), BTreeSet::new());
    // Where no message was bad: the most wrong cells, and the other ranks that had any.
    let mut origins = BTreeMap::<_, (u64, BTreeSet<_>)>::new();
    for failed in group_by(rows.iter().filter(|row| has_failed(row)), |row| row.rep) {
        for row in failed.iter().filter(|row| row.bad_messages > 0) {
            let seen = readers.entry(row.place).or_default();
            seen.bad_messages = seen.bad_messages.saturating_add(row.bad_messages);
            seen.senders.extend(row.bad_routes.iter().filter_map(|[sender, _]| places.get(sender)));
            seen.path.clone_from(&row.transport);
        }
        if failed.iter().any(|row| row.bad_messages > 0) {
            reached.extend(failed.iter().map(|row| row.place));
        } else if let Some(origin) = failed.iter().max_by_key(|row| row.bad_cells) {
            // An error spreads by a few cells in each iteration, so its origin usually has the most.
            let (most, rest) = origins.entry(origin.place).or_default();
            *most = origin.bad_cells.max(*most);
            rest.extend(failed.iter().map(|row| row.place).filter(|&place| place != origin.place));
        }
    }
    let in_words = |inquiry: &Inquiry, places: &BTreeSet<PlaceId>| {
        (!places.is_empty()).then(|| others(places.iter().map(|&place| inquiry.places[place].rank), "other "))
    };
    reached.retain(|place| !readers.contains_key(place));
    let spread = in_words(inquiry, &reached).map(|ranks| format!("; the error then spread to {ranks}"));
    blame_for_messages(inquiry, readers, &spread.unwrap_or_default());
    for (place, (most, rest)) in origins {
        let spread = in_words(inquiry, &rest)
            .map(|ranks| format!("; it is the likeliest origin, since {ranks} have no more"));
        let text = match most {
            0 => "its checks failed; see the run's own output".into(),
            _ => format!(
                "{} differed from the reference, and no message was found bad{}",
                count(most as usize, "cell"),
                spread.unwrap_or_default()
            ),
        };
        inquiry.blame(MachinePart::Rank(place), Reason::wrong("bad_cells", Some(most), text));
    }
}

/// How a part took part in a bad message. Of parts that explain as much, the last here is the likeliest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    SendingHost,
    ReadingHost,
    Link,
    Sender,
    Reader,
}

/// The parts other than single readers that explain the most routes of bad messages, each with its routes.
fn wider_causes(
    readers: &BTreeMap<PlaceId, Seen>,
    places: &[Place],
) -> Vec<(Role, MachinePart, Vec<[PlaceId; 2]>)> {
    let mut routes_of = BTreeMap::<_, Vec<_>>::new();
    for (&reader, seen) in readers {
        for &sender in seen.senders.iter().filter(|&&sender| sender != reader) {
            let [from, to] = [sender, reader].map(|end| &places[end].host);
            let mut parts = vec![
                (Role::Reader, MachinePart::Rank(reader)),
                (Role::Sender, MachinePart::Rank(sender)),
                (Role::Link, MachinePart::Link([sender.min(reader), sender.max(reader)])),
            ];
            if from != to && !from.is_empty() && !to.is_empty() {
                parts.extend([
                    (Role::SendingHost, MachinePart::Host(from.clone())),
                    (Role::ReadingHost, MachinePart::Host(to.clone())),
                ]);
            }
            parts.into_iter().for_each(|part| routes_of.entry(part).or_default().push([sender, reader]));
        }
    }
    let mut queue =
        BinaryHeap::from_iter(routes_of.into_iter().map(|(part, routes)| (routes.len(), part, routes)));
    let (mut explained, mut causes) = (BTreeSet::new(), Vec::new());
    while let Some((listed, (role, part), mut routes)) = queue.pop() {
        routes.retain(|route| !explained.contains(route));
        if routes.len() < listed {
            queue.push((routes.len(), (role, part), routes));
        } else if role == Role::Reader {
            explained.extend(routes);
        } else if routes.len() > if matches!(part, MachinePart::Host(_)) { 2 } else { 1 } {
            explained.extend(routes.iter().copied());
            causes.push((role, part, routes));
        }
    }
    causes
}

/// Blames each reader, unless one sender, host or link explains the bad messages of several.
fn blame_for_messages(inquiry: &mut Inquiry, mut readers: BTreeMap<PlaceId, Seen>, postscript: &str) {
    let mut cleared = BTreeSet::new();
    for (role, part, routes) in wider_causes(&readers, &inquiry.places) {
        let ends =
            |side: usize| others(routes.iter().map(|route| inquiry.places[route[side]].rank), "other ");
        let text = match role {
            Role::Sender | Role::SendingHost => format!("it sent bad messages to {}", ends(1)),
            Role::Reader | Role::ReadingHost => format!("it received bad messages from {}", ends(0)),
            Role::Link => "it carried bad messages both ways".into(),
        };
        inquiry.blame(part, Reason::wrong("bad_messages", None, text).on_path(&readers[&routes[0][1]].path));
        for [sender, reader] in routes {
            readers.entry(reader).or_default().senders.remove(&sender);
            cleared.insert(reader);
        }
    }
    for (reader, seen) in
        readers.iter().filter(|(reader, seen)| !(cleared.contains(reader) && seen.senders.is_empty()))
    {
        let peers = seen.senders.iter().filter(|&sender| sender != reader);
        let peers = Vec::from_iter(peers.map(|&sender| inquiry.places[sender].rank));
        let (from, path) = match (peers.is_empty(), seen.senders.is_empty()) {
            (false, _) => (format!(" from {}", others(peers, "other ")), &seen.path[..]),
            (true, false) => (" from its own chares".into(), "local"),
            (true, true) => (String::new(), &seen.path[..]),
        };
        let bad = Some(seen.bad_messages).filter(|&bad| bad > 0 && !cleared.contains(reader));
        let messages = bad.map_or("bad messages".into(), |bad| count(bad as usize, "bad message"));
        let reason = Reason::wrong("bad_messages", bad, format!("it read {messages}{from}{postscript}"));
        inquiry.blame(MachinePart::Rank(*reader), reason.on_path(path));
    }
}

fn judge_pairs(inquiry: &mut Inquiry) {
    let parts = &inquiry.results.parts;
    let (mut readers, mut links) = (BTreeMap::<_, Seen>::new(), BTreeMap::new());
    for row in
        parts.pairs.iter().filter(|row| row.verdict == Verdict::Fail || row.bad_messages > Some([0, 0]))
    {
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
    blame_for_messages(inquiry, readers, "");
    // These rows do not say which end read the bad messages. A rank that is in several of them is the likelier cause.
    let mut failures = BTreeMap::<_, usize>::new();
    links.keys().flatten().for_each(|&end| *failures.entry(end).or_default() += 1);
    for (ends, path) in links {
        let (most, end) = ends.map(|end| (failures[&end], end)).into_iter().max().unwrap_or_default();
        let (part, text) = match most {
            1 => (MachinePart::Link(ends), "it carried bad messages".into()),
            _ => (MachinePart::Rank(end), format!("{} of its links carried bad messages", most)),
        };
        inquiry.blame(part, Reason::wrong("bad_messages", None, text).on_path(path));
    }
}

/// A job's row says less than its ranks' rows, so it counts only without them.
fn judge_job(inquiry: &mut Inquiry, case: &Case) {
    let (setup, host) = (&case.setup, &case.setup[Column::Host]);
    let mut readers = BTreeMap::<_, Seen>::new();
    for route in &case.bad_routes {
        let [sender, reader] = route.map(|rank| {
            inquiry.place_of(rank, if rank == 0 || setup.is_default(Column::Hosts) { host } else { "" })
        });
        let seen = readers.entry(reader).or_default();
        seen.senders.insert(sender);
        seen.path = setup[Column::Transport].into();
    }
    blame_for_messages(inquiry, readers, "");
    if case.bad_routes.is_empty() {
        let failed =
            format!("{} of {} failed verification", case.failed_runs, count(case.runs, "repetition"));
        let (part, text) = match size_of_job(case) {
            1 => (MachinePart::Rank(inquiry.place_of(0, host)), failed),
            _ => (
                MachinePart::SomeRank(host.into()),
                format!("{failed}; the file of --per-rank-csv shows where"),
            ),
        };
        inquiry.blame(part, Reason::wrong("failed_runs", Some(case.failed_runs as u64), text));
    }
}
