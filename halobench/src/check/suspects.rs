//! The parts that could explain some slow paths. The widest is tried first, so that one bad part is one culprit.

use std::collections::{BTreeMap, BTreeSet};

use super::culprit::MachinePart;
use super::{Inquiry, MIN_COMPARABLE_PARTS};
use crate::results::{Place, PlaceId};

/// If more than this many paths are bad, and nearly all of their kind are, they are one culprit.
const MAX_PATHS_NAMED: usize = 6;

const ROLES: [&str; 2] = ["as a sender", "as a receiver"];

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Host,
    HostLink,
    Interior,
    Rank,
}

/// A single link comes after these. A slow way from one host to another slows most of each rank's paths, so it
/// comes before the ranks.
pub const WIDE_LEVELS: [Level; 4] = [Level::Host, Level::HostLink, Level::Interior, Level::Rank];

pub struct Suspect {
    pub part: MachinePart,
    /// Its paths in both directions, and then in each, with words for that. They are indices, in ascending order.
    pub ways: [(String, Vec<usize>); 3],
}

/// The parts of one level that some `paths` run through. A part is left out if a narrower one has the same paths.
pub fn at(level: Level, paths: &[[PlaceId; 2]], places: &[Place]) -> Vec<Suspect> {
    let host = |end: PlaceId| &places[end].host[..];
    let crossing = || paths.iter().enumerate().filter(|(_, ends)| host(ends[0]) != host(ends[1]));
    let suspect = |part, words: [String; 2], [one_way, other_way]: [Vec<usize>; 2]| {
        let mut both = [&one_way[..], &other_way].concat();
        both.sort_unstable();
        let [one, other] = words;
        Suspect { part, ways: [(String::new(), both), (one, one_way), (other, other_way)] }
    };
    let in_and_out = || ROLES.map(String::from);
    let ends = |ways: &[Vec<usize>; 2], side: usize| {
        let own = |way: usize| ways[way].iter().map(move |&path| paths[path][way ^ side]);
        own(0).chain(own(1)).collect::<BTreeSet<_>>().len()
    };
    match level {
        Level::Host => {
            let mut hosts: BTreeMap<_, [Vec<usize>; 2]> = BTreeMap::new();
            for (path, ends) in crossing() {
                (0..2).for_each(|way| hosts.entry(host(ends[way])).or_default()[way].push(path));
            }
            let has_peers = hosts.len() >= MIN_COMPARABLE_PARTS;
            let wide = hosts.into_iter().filter(|(_, ways)| has_peers && ends(ways, 0) > 1);
            wide.map(|(host, ways)| suspect(MachinePart::Host(host.into()), in_and_out(), ways)).collect()
        }
        Level::HostLink => {
            let mut links: BTreeMap<_, [Vec<usize>; 2]> = BTreeMap::new();
            for (path, ends) in crossing() {
                let [from, to] = ends.map(host);
                links.entry([from.min(to), from.max(to)]).or_default()[usize::from(from > to)].push(path);
            }
            let wide = links.into_iter().filter(|(_, ways)| ends(ways, 0) > 1 && ends(ways, 1) > 1);
            let link = |([a, b], ways): ([&str; 2], _)| {
                let words = [format!("from {a} to {b}"), format!("from {b} to {a}")];
                suspect(MachinePart::HostLink([a.into(), b.into()]), words, ways)
            };
            wide.map(link).collect()
        }
        Level::Interior => {
            let mut hosts: BTreeMap<_, Vec<usize>> = BTreeMap::new();
            for (path, ends) in paths.iter().enumerate().filter(|(_, ends)| host(ends[0]) == host(ends[1])) {
                hosts.entry(host(ends[0])).or_default().push(path);
            }
            let has_peers = hosts.len() > 1;
            let wide = hosts.into_iter().filter(|(_, own)| has_peers && own.len() > 2);
            let interior = |(host, own): (&str, _)| Suspect {
                part: MachinePart::Interior(host.into()),
                ways: [(String::new(), own), Default::default(), Default::default()],
            };
            wide.map(interior).collect()
        }
        Level::Rank => {
            let mut ranks: BTreeMap<_, [Vec<usize>; 2]> = BTreeMap::new();
            for (path, ends) in paths.iter().enumerate() {
                (0..2).for_each(|way| ranks.entry(ends[way]).or_default()[way].push(path));
            }
            let wide = ranks.into_iter().filter(|(_, ways)| ends(ways, 1) > 1);
            wide.map(|(place, ways)| suspect(MachinePart::Rank(place), in_and_out(), ways)).collect()
        }
    }
}

/// Each link of some `paths`: its ends, and the indices of its two directions. If it has one, both are that.
pub fn links(paths: &[[PlaceId; 2]]) -> Vec<([PlaceId; 2], [usize; 2])> {
    let mut links: BTreeMap<_, [usize; 2]> = BTreeMap::new();
    for (path, &[a, b]) in paths.iter().enumerate() {
        links.entry([a.min(b), a.max(b)]).or_insert([path; 2])[1] = path;
    }
    links.into_iter().collect()
}

/// `from rank 1 to rank 3`.
pub fn direction([from, to]: [PlaceId; 2], places: &[Place]) -> String {
    format!("from rank {} to rank {}", places[from].rank, places[to].rank)
}

/// Puts every path that `is_bad` down to one part: to a culprit that there is, or else to the widest part whose paths are
/// mostly bad, or else to its link. Each part comes with its bad paths, as indices.
pub(super) fn attribute(
    inquiry: &Inquiry,
    paths: &[[PlaceId; 2]],
    is_bad: &[bool],
) -> BTreeMap<MachinePart, Vec<usize>> {
    let (places, mut blamed) = (&inquiry.places, BTreeMap::<_, Vec<_>>::new());
    let mut open = Vec::from_iter(0..paths.len());
    open.retain(|&path| {
        inquiry.culprit_on(paths[path]).map(|part| blamed.entry(part).or_default().push(path)).is_none()
    });
    for crosses in [false, true] {
        let all = MachinePart::MostLinks { crosses };
        let such = Vec::from_iter(open.iter().copied().filter(|&path| all.carries(paths[path], places)));
        let hosts =
            BTreeSet::from_iter(such.iter().flat_map(|&path| paths[path]).map(|end| &places[end].host));
        let bad = such.iter().filter(|&&path| is_bad[path]).count();
        // The links between two hosts have a name of their own.
        if bad > MAX_PATHS_NAMED && 10 * bad >= 9 * such.len() && (!crosses || hosts.len() > 2) {
            open.retain(|&path| !all.carries(paths[path], places));
            blamed.insert(all, such);
        }
    }
    let (open_paths, open_is_bad): (Vec<_>, Vec<_>) =
        open.iter().map(|&path| (paths[path], is_bad[path])).unzip();
    let mut unexplained = BTreeSet::from_iter(open.iter().copied().filter(|&path| is_bad[path]));
    for (part, own) in explaining(&open_paths, &open_is_bad, places) {
        let own = own.into_iter().map(|index| open[index]).inspect(|path| _ = unexplained.remove(path));
        blamed.entry(part).or_default().extend(own);
    }
    for path in unexplained {
        let [a, b] = paths[path];
        blamed.entry(MachinePart::Link([a.min(b), a.max(b)])).or_default().push(path);
    }
    blamed.values_mut().for_each(|own| own.retain(|&path| is_bad[path]));
    blamed.retain(|_, own| !own.is_empty());
    blamed
}

/// Puts the bad ones of some `paths` down to the widest parts that explain them, each with its paths. A bad path that
/// no wide part explains is left out.
pub fn explaining(
    paths: &[[PlaceId; 2]],
    is_bad: &[bool],
    places: &[Place],
) -> Vec<(MachinePart, Vec<usize>)> {
    let (mut open, mut found) = (Vec::from_iter(0..paths.len()), Vec::new());
    for level in WIDE_LEVELS {
        let suspects = at(level, &Vec::from_iter(open.iter().map(|&path| paths[path])), places);
        let (all, mut worst) = (suspects.len(), Vec::new());
        for Suspect { part, ways } in suspects {
            let ways = ways.map(|(_, own)| Vec::from_iter(own.into_iter().map(|index| open[index])));
            let share =
                |own: &[usize]| own.iter().filter(|&&path| is_bad[path]).count() as f64 / own.len() as f64;
            let way = ways.into_iter().find(|own| own.len() > 1 && share(own) > 0.67);
            worst.extend(way.map(|own| (share(&own), part, own)));
        }
        // Among many bad parts, most paths of a good one are bad too, but not as many.
        let most = worst.iter().map(|(share, ..)| *share).fold(0.0, f64::max);
        worst.retain(|(share, ..)| *share >= 0.9 * most);
        if worst.len() < all || level == Level::HostLink {
            let explained = BTreeSet::from_iter(worst.iter().flat_map(|(.., own)| own));
            open.retain(|path| !explained.contains(path));
            found.extend(worst.into_iter().map(|(_, part, own)| (part, own)));
        }
    }
    found
}

/// In words, the one direction in which some `paths` run through a part; nothing if they run in both.
pub fn way_of(part: &MachinePart, paths: &[[PlaceId; 2]], places: &[Place]) -> String {
    let is_always = |end: usize, is_it: &dyn Fn(PlaceId) -> bool| paths.iter().all(|ends| is_it(ends[end]));
    let role = |is_it: &dyn Fn(PlaceId) -> bool| {
        (0..2).find(|&end| is_always(end, is_it)).map(|end| ROLES[end].into())
    };
    let way = match part {
        MachinePart::Rank(place) => role(&|end| end == *place),
        MachinePart::Host(host) => role(&|end| places[end].host == *host),
        MachinePart::HostLink(hosts) => (0..2)
            .find(|&from| is_always(0, &|end| places[end].host == hosts[from]))
            .map(|from| format!("from {} to {}", hosts[from], hosts[1 - from])),
        MachinePart::Link(_) if paths.len() == 1 => Some(direction(paths[0], places)),
        _ => None,
    };
    way.unwrap_or_default()
}
