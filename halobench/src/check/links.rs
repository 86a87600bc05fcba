//! Slow links, and the ranks and hosts all of whose links are slow. Their scores have had their wiring taken out.

use std::collections::BTreeSet;

use super::culprit::{Culprit, MachinePart, Measure, Reason, blaming_nobody};
use super::gauge::quantile;
use super::paths::{Class, Naming};
use super::peers::{Population, Unit, too_noisy};
use super::suspects::{self, Level, WIDE_LEVELS};
use super::wiring::lone;
use super::{Comparison, Inquiry, MIN_COMPARABLE_PARTS};
use crate::results::PlaceId;
use crate::wording::hosts as host_list;

/// A part that stands out in a class.
struct Suspicion {
    part: MachinePart,
    /// The members of the class by which it does.
    members: Vec<usize>,
    reasons: Vec<Reason>,
}

impl Suspicion {
    /// `way` says in which direction it is slow, if only in one.
    fn new(part: MachinePart, members: Vec<usize>, reasons: Vec<Reason>, way: &str, class: &Class) -> Self {
        let usual = BTreeSet::from_iter(members.iter().map(|&member| class.usual_transports[member]));
        let has_fallen_back =
            members.iter().all(|&member| class.transports[member] != class.usual_transports[member]);
        let how = if has_fallen_back {
            format!("where its peers use {}", Vec::from_iter(usual).join("+"))
        } else {
            String::new()
        };
        let transport = class.transport_of(members.iter().copied());
        let reasons = reasons
            .into_iter()
            .map(|reason| reason.qualified(way).qualified(&how).on_path(&transport))
            .collect();
        Self { part, members, reasons }
    }
}

/// The members of a class that no culprit explains, and their ends.
fn unexplained(inquiry: &Inquiry, class: &Class) -> (Vec<usize>, Vec<[PlaceId; 2]>) {
    class.paths.iter().copied().enumerate().filter(|(_, ends)| inquiry.culprit_on(*ends).is_none()).unzip()
}

pub(super) fn judge(inquiry: &mut Inquiry, classes: &[Class]) {
    // Once a class has raised a doubt, narrower parts of it would only repeat that.
    let mut open = Vec::from_iter(classes);
    let mut step = |inquiry: &mut Inquiry, find: &dyn Fn(&Inquiry, &Class) -> Vec<Suspicion>| {
        open.retain(|class| {
            let suspicions = find(inquiry, class);
            accuse(inquiry, class, suspicions)
        });
    };
    for is_rate in [true, false] {
        step(inquiry, &|inquiry, class| slow_majority(inquiry, class, is_rate).unwrap_or_default());
    }
    for level in WIDE_LEVELS {
        step(inquiry, &|inquiry, class| wide_parts(inquiry, class, level));
    }
    step(inquiry, &single_links);
    for class in classes {
        judge_spells(inquiry, class);
        if class.paths.iter().all(|&ends| inquiry.culprit_on(ends).is_none()) {
            class
                .unevenness
                .iter()
                .for_each(|(measure, remark)| inquiry.remark_on_links(remark, class, measure));
        }
        judge_sharpness(inquiry, class);
    }
}

/// Blames the suspects, unless wiring could explain them. Then it raises a doubt, and returns false.
fn accuse(inquiry: &mut Inquiry, class: &Class, suspicions: Vec<Suspicion>) -> bool {
    if let Some((hosts, measure)) = unmeasured_island(inquiry, class, &suspicions) {
        let remark = format!(
            "The {} of {hosts} to the other hosts is equally poor, and no link among them was measured. That cannot be told \
             from a switch of their own with a narrow uplink; measure them by themselves.",
            measure.name
        );
        inquiry.remark_on_links(&remark, class, measure);
        return false;
    }
    let is_certain = match class.naming {
        Naming::Freely => true,
        Naming::OnlyLinks => {
            suspicions.len() == 1 && matches!(suspicions[0].part, MachinePart::Link(_))
                || suspicions.is_empty()
        }
        Naming::IfUnlikeWiring => are_unlike_wiring(inquiry, class, &suspicions),
        Naming::Never => suspicions.is_empty(),
    };
    if is_certain {
        for Suspicion { part, reasons, .. } in suspicions {
            reasons.into_iter().for_each(|reason| inquiry.blame(part.clone(), reason));
        }
        return true;
    }
    for (measure, _) in
        class.measured().filter(|(measure, _)| class.unevenness.iter().all(|it| it.0 != **measure))
    {
        let mut reasons =
            suspicions.iter().flat_map(|it| it.reasons.iter().map(move |reason| (&it.part, reason)));
        let Some((part, reason)) = reasons.find(|(_, reason)| reason.measure == measure.key) else {
            continue;
        };
        let line = blaming_nobody(&Culprit::new(part, vec![reason.clone()], &inquiry.places).line)
            .replace("SLOW", "slow");
        inquiry.remark_on_links(
            &format!("Too few hosts are built alike to tell this from wiring: {line}"),
            class,
            measure,
        );
    }
    false
}

/// Several whole hosts that are slow in just the same way, where a sample of the pairs has none between two of them.
fn unmeasured_island<'a>(
    inquiry: &Inquiry,
    class: &'a Class,
    suspicions: &[Suspicion],
) -> Option<(String, &'a Measure)> {
    let places = &inquiry.places;
    let whole_host = |suspicion: &Suspicion| match &suspicion.part {
        MachinePart::Host(host) => {
            places.iter().find(|place| place.host == *host).map(|place| &place.host[..])
        }
        MachinePart::Rank(id) => Some(&places[*id].host[..])
            .filter(|host| places.iter().filter(|it| it.host == *host).count() == 1),
        _ => None,
    };
    let hosts: BTreeSet<_> =
        suspicions.iter().map(whole_host).collect::<Option<_>>().filter(|_| class.crosses)?;
    let is_among_them = |ends: &[PlaceId; 2]| ends.iter().all(|&end| hosts.contains(&places[end].host[..]));
    if hosts.len() < 2 || class.paths.iter().any(is_among_them) {
        return None;
    }
    let (measure, _) =
        class.measured().find(|(measure, _)| measure.key == suspicions[0].reasons[0].measure)?;
    let figure = |it: &Suspicion| it.reasons.iter().find(|reason| reason.measure == measure.key)?.value;
    let figures: Vec<_> = suspicions.iter().map(figure).collect::<Option<_>>()?;
    let [least, most] = [0.0, 1.0].map(|share| quantile(figures.iter().copied(), share));
    (most? <= least? * (1.0 + inquiry.criteria.tolerance()))
        .then(|| (host_list(&Vec::from_iter(hosts)), measure))
}

fn are_unlike_wiring(inquiry: &Inquiry, class: &Class, suspicions: &[Suspicion]) -> bool {
    let (tolerance, (mut others, _)) = (inquiry.criteria.tolerance(), unexplained(inquiry, class));
    others
        .retain(|&member| !suspicions.iter().any(|it| it.part.carries(class.paths[member], &inquiry.places)));
    let links = Vec::from_iter(
        suspicions
            .iter()
            .filter_map(|it| if let MachinePart::Link(ends) = it.part { Some(ends) } else { None }),
    );
    suspicions.iter().all(|Suspicion { part, members, reasons }| {
        let mut telling = class
            .measured()
            .filter(|(measure, _)| reasons.iter().any(|reason| reason.measure == measure.key));
        telling.any(|(_, gauge)| match part {
            MachinePart::Link(_) => lone::are_slow_links(gauge, &links, &others, class, tolerance),
            _ => lone::are_slow_ranks(gauge, members, &others, tolerance),
        })
    })
}

/// A few slow hosts or ranks can touch most paths, and so make the median slow. They are suspected if they explain
/// nearly all of the paths that are far slower than the fastest.
fn slow_majority(inquiry: &Inquiry, class: &Class, is_rate: bool) -> Option<Vec<Suspicion>> {
    let ((measure, gauge), (members, paths)) = (class.measured_by(is_rate)?, unexplained(inquiry, class));
    let at =
        |members: &[usize], share| quantile(members.iter().filter_map(|&member| gauge.scores[member]), share);
    // Half the rate must count, whatever the noise makes of it.
    let gap = gauge.clear_gap(inquiry.criteria.tolerance()).max(0.6 * inquiry.gross_multiple().ln());
    let fastest = at(&members, 0.1)?;
    let is_slow = Vec::from_iter(members.iter().map(|&member| gauge.scores[member] > Some(fastest + gap)));
    let fast = Vec::from_iter(members.iter().zip(&is_slow).filter(|(_, is_slow)| !**is_slow).map(|it| *it.0));
    let slow = members.len() - fast.len();
    if 3 * slow < members.len() || fast.len() < 2 {
        return None;
    }
    let mut parts = suspects::explaining(&paths, &is_slow, &inquiry.places);
    // A few fast paths of a part's own are no evidence against its others.
    parts.retain(|(_, own)| 10 * own.iter().filter(|&&path| is_slow[path]).count() >= 9 * own.len());
    let explained = BTreeSet::from_iter(parts.iter().flat_map(|(_, own)| own).filter(|&&path| is_slow[path]));
    let usual = at(&fast, 0.5).filter(|_| 10 * explained.len() >= 9 * slow)?;
    let suspicion = |(part, own): (MachinePart, Vec<usize>)| {
        let own = Vec::from_iter(own.into_iter().map(|path| members[path]));
        let lasting = quantile(own.iter().filter_map(|&member| gauge.better_scores[member]), 0.5)?;
        let figure = quantile(own.iter().filter_map(|&member| gauge.figures[member]), 0.5)?;
        let peers = quantile(own.iter().map(|&member| gauge.figure_at(member, usual)), 0.5)?;
        let way = suspects::way_of(
            &part,
            &Vec::from_iter(own.iter().map(|&member| class.paths[member])),
            &inquiry.places,
        );
        (lasting > usual + gap)
            .then(|| Suspicion::new(part, own, vec![Reason::slow(measure, figure, peers)], &way, class))
    };
    parts.into_iter().map(suspicion).collect()
}

fn wide_parts(inquiry: &Inquiry, class: &Class, level: Level) -> Vec<Suspicion> {
    let (members, paths) = unexplained(inquiry, class);
    let suspects = suspects::at(level, &paths, &inquiry.places);
    if suspects.is_empty() || suspects::links(&paths).len() < MIN_COMPARABLE_PARTS {
        return Vec::new();
    }
    let units = members.iter().copied().map(Unit::Member).collect();
    let population = Population::new(&class.gauges, units, suspects.len(), inquiry.criteria.tolerance());
    let mut found = Vec::new();
    for suspect in suspects {
        let mut told = Vec::new();
        for (way, paths) in suspect.ways.iter().filter(|(_, paths)| paths.len() > 1) {
            let mut reasons = population.reasons_against(paths);
            reasons.retain(|reason| !told.contains(&reason.measure));
            told.extend(reasons.iter().map(|reason| reason.measure));
            if !reasons.is_empty() {
                let own = paths.iter().map(|&path| members[path]).collect();
                found.push(Suspicion::new(suspect.part.clone(), own, reasons, way, class));
            }
        }
    }
    found
}

fn both_ways<'a>(
    class: &'a Class,
    members: &[usize],
    paths: &[[PlaceId; 2]],
    tolerance: f64,
) -> Population<'a> {
    let units = Vec::from_iter(
        suspects::links(paths).iter().map(|(_, ways)| Unit::Link(ways.map(|path| members[path]))),
    );
    let suspects = units.len();
    Population::new(&class.gauges, units, suspects, tolerance)
}

fn single_links(inquiry: &Inquiry, class: &Class) -> Vec<Suspicion> {
    let ((members, paths), tolerance) = (unexplained(inquiry, class), inquiry.criteria.tolerance());
    let (links, mut found) = (suspects::links(&paths), Vec::new());
    if links.len() < MIN_COMPARABLE_PARTS {
        return found;
    }
    // Both directions together show a smaller slowdown. Each by itself shows one that goes one way.
    let both_ways = both_ways(class, &members, &paths, tolerance);
    let one_way = Population::new(
        &class.gauges,
        members.iter().copied().map(Unit::Member).collect(),
        paths.len(),
        tolerance,
    );
    for (index, (ends, ways)) in links.iter().enumerate() {
        let of_each = ways.map(|path| one_way.reasons_against(&[path]));
        let together = both_ways.reasons_against(&[index]);
        if together.is_empty() || of_each[0].is_empty() != of_each[1].is_empty() {
            for (path, reasons) in ways.iter().zip(of_each).filter(|(_, reasons)| !reasons.is_empty()) {
                let way = suspects::direction(paths[*path], &inquiry.places);
                found.push(Suspicion::new(
                    MachinePart::Link(*ends),
                    vec![members[*path]],
                    reasons,
                    &way,
                    class,
                ));
            }
        } else {
            found.push(Suspicion::new(
                MachinePart::Link(*ends),
                ways.map(|path| members[path]).into(),
                together,
                "",
                class,
            ));
        }
    }
    found
}

/// Wiring does not come and go, so a path that is slow for a while is at fault in any class.
fn judge_spells(inquiry: &mut Inquiry, class: &Class) {
    for (_, gauge) in class.measured() {
        let (members, paths) = unexplained(inquiry, class);
        let is_slow = Vec::from_iter(members.iter().map(|&member| gauge.spell_of(member).is_some()));
        if !is_slow.contains(&true) {
            continue;
        }
        for (part, own) in suspects::attribute(inquiry, &paths, &is_slow) {
            let member = members[own[0]];
            gauge
                .spell_of(member)
                .into_iter()
                .for_each(|it| inquiry.blame(part.clone(), it.on_path(class.transports[member])));
        }
    }
}

/// Each measure must have been judged: by enough peers with little enough noise, or else by a limit or a baseline.
fn judge_sharpness(inquiry: &mut Inquiry, class: &Class) {
    let ((members, paths), tolerance) = (unexplained(inquiry, class), inquiry.criteria.tolerance());
    let links = suspects::links(&paths).len();
    let (what, population) =
        (class.describe(links, &inquiry.places), both_ways(class, &members, &paths, tolerance));
    let mut sharpest = None::<f64>;
    for (measure, gauge) in
        class.measured().filter(|(measure, _)| class.unevenness.iter().all(|it| it.0 != **measure))
    {
        let scores = || members.iter().filter_map(|&member| gauge.scores[member]);
        let widest_gap = scores().fold(f64::MIN, f64::max) - scores().fold(f64::MAX, f64::min);
        let of_peers = population.sharpness().find(|(other, ..)| other.measure.as_ref() == Some(measure));
        // Two links can confirm each other, though neither can be named.
        let of_two = tolerance.ln_1p().max(5.0 * gauge.noise);
        let names_from = match links {
            0 => continue,
            2 if widest_gap <= of_two => Some(of_two.exp()),
            1 | 2 => None,
            _ => of_peers.map(|(.., names_from)| names_from),
        };
        let remark = match names_from {
            Some(names_from) if inquiry.is_sharp(names_from) => {
                sharpest = Some(sharpest.map_or(names_from, |other| other.min(names_from)));
                continue;
            }
            Some(names_from) => too_noisy(&format!("the {what}, in {}", measure.name), names_from),
            None if links == 2 => {
                format!("The {what} differ in {}, and have too few peers to say why.", measure.name)
            }
            None => format!("There are too few peers to judge the {} of the {what}.", measure.name),
        };
        inquiry.remark_on_links(&remark, class, measure);
    }
    if let Some(names_from) = sharpest {
        let names_from = population.sharpest().map_or(names_from, |(.., of_all)| of_all.min(names_from));
        inquiry.comparisons.push(Comparison { what, parts: links, names_from, against: "peers" });
    }
}
