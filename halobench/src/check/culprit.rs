//! A part that is at fault, and how to say so.
//!
//! Scripts find the culprits by the words `rank N`, so no other rank is ever written that way.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use serde::Serialize;

use crate::results::{Place, PlaceId};
use crate::wording::{count, list, number, rate};

const MAX_RANKS_LISTED: usize = 16;

/// What can be at fault.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum MachinePart {
    Rank(PlaceId),
    /// A host's set of GPUs.
    Gpus(String),
    /// A host's way to all other hosts.
    Host(String),
    /// All links within a host.
    Interior(String),
    /// All pairs between two hosts. Here and below, the ends are in ascending order.
    HostLink([String; 2]),
    Link([PlaceId; 2]),
    /// Nearly all links between hosts, or nearly all within them.
    MostLinks {
        crosses: bool,
    },
    /// A whole job, by its rank 0 and its size.
    Job(PlaceId, usize),
    /// A job of which some rank is at fault, by rank 0's host.
    SomeRank(String),
}

impl MachinePart {
    /// Whether the path between these two ranks runs through it.
    pub fn carries(&self, ends: [PlaceId; 2], places: &[Place]) -> bool {
        let hosts = ends.map(|end| &places[end].host);
        match self {
            Self::Rank(place) => ends.contains(place),
            Self::Host(host) => hosts[0] != hosts[1] && hosts.contains(&host),
            Self::Interior(host) => hosts == [host; 2],
            Self::HostLink(both) => both.iter().all(|host| hosts.contains(&host)),
            Self::Link(both) => both.iter().all(|end| ends.contains(end)),
            Self::MostLinks { crosses } => *crosses == (hosts[0] != hosts[1]),
            Self::Gpus(_) | Self::Job(..) | Self::SomeRank(_) => false,
        }
    }

    /// Every part that the path between these two ranks runs through, from the widest.
    pub fn along(ends: [PlaceId; 2], places: &[Place]) -> Vec<Self> {
        let mut hosts = ends.map(|end| places[end].host.clone());
        hosts.sort();
        let mut parts = vec![Self::MostLinks { crosses: hosts[0] != hosts[1] }];
        if hosts[0] != hosts[1] {
            parts.extend(hosts.clone().map(Self::Host));
            parts.push(Self::HostLink(hosts));
        } else {
            parts.push(Self::Interior(hosts[0].clone()));
        }
        parts.extend(ends.map(Self::Rank));
        parts.push(Self::Link([ends[0].min(ends[1]), ends[0].max(ends[1])]));
        parts
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    WrongValue,
    /// A GPU is missing, or does not start.
    Gpu,
    Slow,
    /// Slower than in the baseline.
    Drift,
    Limit,
}

/// Something that is measured of a part.
#[derive(Clone, PartialEq)]
pub struct Measure {
    /// As `summary.json` has it.
    pub key: &'static str,
    /// As a sentence has it.
    pub name: String,
    pub unit: &'static str,
    /// Whether it is a bandwidth, of which more is better.
    pub is_rate: bool,
}

impl Measure {
    /// A figure with its unit.
    pub fn show(&self, figure: f64) -> String {
        if self.is_rate { rate(figure) } else { format!("{} {}", number(figure), self.unit) }
    }

    /// A figure, made slower by this logarithm of a multiple.
    pub fn slowed(&self, figure: f64, slowness: f64) -> f64 {
        figure * if self.is_rate { -slowness } else { slowness }.exp()
    }
}

#[derive(Clone, Serialize)]
pub struct Reason {
    pub cause: Cause,
    pub measure: &'static str,
    pub value: Option<f64>,
    pub peers: Option<f64>,
    pub baseline: Option<f64>,
    pub limit: Option<f64>,
    /// The transport.
    pub path: String,
    pub text: String,
    /// The start of the text that says where or when it holds.
    #[serde(skip)]
    pub qualifier: String,
}

impl Reason {
    pub fn wrong(measure: &'static str, value: Option<u64>, text: String) -> Self {
        let value = value.map(|count| count as f64);
        let (peers, baseline, limit, path, qualifier) = Default::default();
        Self { cause: Cause::WrongValue, measure, value, peers, baseline, limit, path, text, qualifier }
    }

    fn against(cause: Cause, measure: &Measure, value: f64, other: &str, figure: f64) -> Self {
        let text =
            format!("{} {}, against {other} {}", measure.name, measure.show(value), measure.show(figure));
        Self { cause, value: Some(value), ..Self::wrong(measure.key, None, text) }
    }

    pub fn slow(measure: &Measure, value: f64, peers: f64) -> Self {
        Self { peers: Some(peers), ..Self::against(Cause::Slow, measure, value, "its peers'", peers) }
    }

    pub fn drifted(measure: &Measure, value: f64, baseline: f64) -> Self {
        Self {
            baseline: Some(baseline),
            ..Self::against(Cause::Drift, measure, value, "its baseline's", baseline)
        }
    }

    pub fn beyond_limit(measure: &Measure, value: f64, limit: f64) -> Self {
        Self { limit: Some(limit), ..Self::against(Cause::Limit, measure, value, "a limit of", limit) }
    }

    pub fn on_path(self, path: &str) -> Self {
        Self { path: if path == "none" { "" } else { path }.into(), ..self }
    }

    /// With a few words on where or when it holds.
    pub fn qualified(self, words: &str) -> Self {
        let start = if words.is_empty() { String::new() } else { format!("{words}, ") };
        Self { text: start.clone() + &self.text, qualifier: start + &self.qualifier, ..self }
    }
}

#[derive(Serialize)]
pub struct Culprit {
    pub kind: &'static str,
    pub ranks: Vec<Place>,
    pub reasons: Vec<Reason>,
    pub line: String,
}

impl Culprit {
    pub fn new(part: &MachinePart, mut reasons: Vec<Reason>, places: &[Place]) -> Self {
        let on_host = |host: &String| {
            let mut ranks: Vec<_> = places.iter().filter(|place| place.host == *host).cloned().collect();
            ranks.sort();
            ranks
        };
        let (kind, mut ranks) = match part {
            MachinePart::Rank(place) => ("rank", vec![places[*place].clone()]),
            MachinePart::Host(host) | MachinePart::Interior(host) | MachinePart::Gpus(host) => {
                ("host", on_host(host))
            }
            MachinePart::HostLink(hosts) => ("link", hosts.iter().flat_map(on_host).collect()),
            MachinePart::Link(ends) => ("link", ends.map(|end| places[end].clone()).into()),
            MachinePart::MostLinks { .. } => ("link", places.to_vec()),
            MachinePart::Job(first, _) => ("job", vec![places[*first].clone()]),
            MachinePart::SomeRank(_) => ("job", Vec::new()),
        };
        ranks.sort();
        let host = |host: &String| describe_host(host, &on_host(host));
        let subject = match part {
            MachinePart::Rank(_) | MachinePart::Job(_, 1) => describe(&ranks[0]),
            MachinePart::Host(name) => format!("the network of {}", host(name)),
            MachinePart::Gpus(name) => host(name),
            MachinePart::Interior(name) => format!("the links within {}", host(name)),
            MachinePart::HostLink([one, other]) => {
                format!("the link between {} and {}", host(one), host(other))
            }
            MachinePart::Link(_) => {
                format!("the link between {} and {}", describe(&ranks[0]), describe(&ranks[1]))
            }
            MachinePart::MostLinks { crosses } => {
                format!(
                    "nearly all links {} hosts ({})",
                    if *crosses { "between" } else { "within" },
                    listed(&ranks)
                )
            }
            MachinePart::Job(_, size) => {
                format!("{}, with the {} of its job", describe(&ranks[0]), count(size - 1, "other"))
            }
            MachinePart::SomeRank(host) => format!("some part of the job that was started on host {host}"),
        };
        reasons.sort_by_key(|reason| reason.cause);
        let sentences = reasons.chunk_by(|a, b| (a.cause, &a.path) == (b.cause, &b.path)).map(|alike| {
            let cause =
                ["WRONG VALUES", "GPU FAULT", "SLOW", "DRIFTED", "LIMIT MISSED"][alike[0].cause as usize];
            let path =
                if alike[0].path.is_empty() { String::new() } else { format!(" (path {})", alike[0].path) };
            let texts = alike.chunk_by(|a, b| a.qualifier == b.qualifier).map(|same| {
                let rests: Vec<_> =
                    same.iter().map(|reason| &reason.text[reason.qualifier.len()..]).collect();
                same[0].qualifier.clone() + &rests.join("; ")
            });
            let texts: Vec<_> = texts.collect();
            format!("{cause}{path}: {}.", texts.join("; "))
        });
        let line = format!("{subject}: {}", sentences.collect::<Vec<_>>().join(" "));
        Self { kind, ranks, reasons, line }
    }

    /// Wrong values first, and then by rank.
    pub fn order(&self, other: &Self) -> Ordering {
        (self.reasons[0].cause, &self.ranks).cmp(&(other.reasons[0].cause, &other.ranks))
    }
}

/// `rank 2 (host n7, GPU 0000:3b:00.0, NVIDIA H100, UUID GPU-5e1c..., NIC mlx5_3)`. A GPU's number counts only those that
/// its rank sees, so it stands in only where the rows have no address.
fn describe(Place { rank, host, gpu, gpu_uuid, gpu_pci, device_name, nic, .. }: &Place) -> String {
    let gpu = if gpu_pci.is_empty() { ("visible GPU ", gpu) } else { ("GPU ", gpu_pci) };
    let facts = [("host ", host), gpu, ("", device_name), ("UUID ", gpu_uuid), ("NIC ", nic)];
    let facts =
        facts.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name}{value}"));
    let facts: Vec<_> = facts.collect();
    if facts.is_empty() { format!("rank {rank}") } else { format!("rank {rank} ({})", facts.join(", ")) }
}

fn listed(ranks: &[Place]) -> String {
    let ranks = BTreeSet::from_iter(ranks.iter().map(|place| place.rank));
    let mut named: Vec<_> = ranks.iter().take(MAX_RANKS_LISTED).map(|rank| format!("rank {rank}")).collect();
    named.extend((ranks.len() > MAX_RANKS_LISTED).then(|| "...".into()));
    named.join(", ")
}

/// `host n7 (rank 2, rank 3; NIC mlx5_0)`.
fn describe_host(host: &str, ranks: &[Place]) -> String {
    let nics: BTreeSet<_> = ranks.iter().map(|place| &place.nic).filter(|nic| !nic.is_empty()).collect();
    let nics: String = nics.iter().map(|nic| format!("; NIC {nic}")).collect();
    format!("host {host} ({}{nics})", listed(ranks))
}

/// Ranks that are not being blamed: `2 other ranks (numbers 0 and 3)`, with `other ` as the adjective.
pub fn others(ranks: impl IntoIterator<Item = u32>, adjective: &str) -> String {
    let ranks = BTreeSet::from_iter(ranks);
    let mut numbers: Vec<_> = ranks.iter().take(MAX_RANKS_LISTED).map(u32::to_string).collect();
    numbers.extend((ranks.len() > MAX_RANKS_LISTED).then(|| "more".into()));
    let noun = if ranks.len() == 1 { "number" } else { "numbers" };
    format!("{} ({noun} {})", count(ranks.len(), &format!("{adjective}rank")), list(numbers))
}

/// Another program's words, in which no rank looks like a culprit.
pub fn blaming_nobody(text: &str) -> String {
    let piece = |piece: &str| {
        if piece.starts_with(|c: char| c.is_ascii_digit()) { format!("no. {piece}") } else { piece.into() }
    };
    Vec::from_iter(text.split("rank ").map(piece)).join("rank ")
}
