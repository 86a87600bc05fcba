//! The links within hosts. A link's peers are those at its position on the other hosts of the same *build*: the same
//! devices, wired alike.

use std::collections::{BTreeMap, HashMap};

use super::{Slots, lone, usual_by_position};
use crate::check::culprit::Measure;
use crate::check::gauge::deviation;
use crate::check::paths::{Class, Naming};
use crate::check::{Inquiry, MIN_COMPARABLE_PARTS};
use crate::results::group_by;
use crate::wording::hosts as host_list;

/// Hosts that are slower than the rest in just the same way may be another build, if there are two and they are one
/// in this many.
const MAX_HOSTS_PER_OTHER_BUILD: usize = 8;

struct Host<'a> {
    name: &'a str,
    /// Its paths, as members of the class.
    members: Vec<usize>,
    /// For each measure and link, by position: the mean score of both directions. Empty if some link has none.
    links: Vec<Vec<f64>>,
}

impl<'a> Host<'a> {
    fn new(name: &'a str, members: Vec<usize>, class: &Class, slots: &Slots) -> Self {
        let size = slots.by_host[name].len();
        let of_measure = |scores: &[Option<f64>]| {
            let mut links = BTreeMap::<_, f64>::new();
            for &member in &members {
                let ([a, b], score) = (class.paths[member].map(|end| slots.of[&end]), scores[member]?);
                links
                    .entry([a.min(b), a.max(b)])
                    .and_modify(|other| *other = other.midpoint(score))
                    .or_insert(score);
            }
            (links.len() == size * (size - 1) / 2).then(|| Vec::from_iter(links.into_values()))
        };
        let links: Option<_> = class.measured().map(|(_, gauge)| of_measure(&gauge.scores)).collect();
        Self { name, members, links: links.unwrap_or_default() }
    }
}

/// Tells whether two hosts with the same devices clearly differ.
struct Margins<'a>(Vec<(&'a Measure, f64)>);

impl<'a> Margins<'a> {
    fn new(hosts: &[Host], class: &'a Class, tolerance: f64) -> Self {
        let margin = |index: usize, noise: f64| {
            let steps = hosts.windows(2).flat_map(|two| two[0].links[index].iter().zip(&two[1].links[index]));
            let steps = Vec::from_iter(steps.map(|(one, other)| one - other));
            let seen = if steps.is_empty() { 0.0 } else { deviation(&steps, 0.0) };
            tolerance.ln_1p().max(6.0 * seen.min(noise * 2_f64.sqrt()))
        };
        Self(
            class
                .measured()
                .enumerate()
                .map(|(index, (measure, gauge))| (measure, margin(index, gauge.noise)))
                .collect(),
        )
    }

    /// The measure of each link that is clearly slower on `host` than on `other`.
    fn slower(&self, host: &Host, other: &Host) -> impl Iterator<Item = &'a Measure> {
        self.0.iter().zip(host.links.iter().zip(&other.links)).flat_map(
            |(&(measure, margin), (own, others))| {
                own.iter()
                    .zip(others)
                    .filter(move |(own, other)| *own - *other > margin)
                    .map(move |_| measure)
            },
        )
    }

    fn is_ever_slower(&self, host: &Host, other: &Host) -> bool {
        self.slower(host, other).next().is_some()
    }

    fn agree(&self, one: &Host, other: &Host) -> bool {
        !self.is_ever_slower(one, other) && !self.is_ever_slower(other, one)
    }
}

/// Sorts hosts with the same devices into builds. The first host of each is its model.
///
/// A fault only ever slows a link. So a host is of a build if none of its links is faster than the model's, and a host
/// with a faster one is wired otherwise.
fn builds_of<'a, 'b>(hosts: &'b [Host<'a>], margins: &Margins) -> Vec<Vec<&'b Host<'a>>> {
    let twins = |host: &Host| hosts.iter().filter(|other| margins.agree(host, other)).count();
    let mut ranked =
        Vec::from_iter(hosts.iter().map(|host| (twins(host), host.links.concat().iter().sum::<f64>(), host)));
    ranked.sort_by(|a, b| b.0.cmp(&a.0).then(a.1.total_cmp(&b.1)));
    let mut builds: Vec<Vec<&Host>> = Vec::new();
    for (twins, _, host) in ranked {
        let fitting = builds.iter_mut().filter(|build| !margins.is_ever_slower(build[0], host));
        let nearest = fitting.min_by_key(|build| margins.slower(host, build[0]).count());
        let is_common = twins > 1 && twins * MAX_HOSTS_PER_OTHER_BUILD >= hosts.len();
        // Hosts that all but agree differ by noise, however many they are.
        let is_twin = |build: &[&Host]| build.iter().any(|other| margins.agree(host, other));
        match nearest.filter(|build| !is_common || is_twin(build)) {
            Some(build) => build.push(host),
            None => builds.push(vec![host]),
        }
    }
    builds
}

/// Also gives each host the number of its build in `numbers`, unless it has one.
pub(super) fn classes<'a>(
    inquiry: &Inquiry<'a>,
    all: &Class<'a>,
    slots: &Slots<'a>,
    numbers: &mut HashMap<&'a str, usize>,
) -> Vec<Class<'a>> {
    let (places, tolerance) = (&inquiry.results.parts.places, inquiry.criteria.tolerance());
    let host_of = |member: &usize| &places[all.paths[*member][0]].host[..];
    let hosts = group_by(0..all.paths.len(), host_of)
        .into_iter()
        .map(|own| Host::new(host_of(&own[0]), own, all, slots));
    let members_of = |hosts: &[&Host]| {
        let mut members = Vec::from_iter(hosts.iter().flat_map(|host| &host.members).copied());
        members.sort_unstable();
        members
    };
    let by_itself = |hosts: &[&Host]| {
        lone::class(all.of_some(&members_of(hosts), Naming::IfUnlikeWiring), places, tolerance)
    };
    let mut classes = Vec::new();
    for hosts in group_by(hosts, |host| (slots.models(host.name, places), host.links.is_empty())) {
        if hosts[0].links.is_empty() {
            // Each host has another sample of its pairs, so positions say nothing.
            classes.push(by_itself(&Vec::from_iter(&hosts)));
            continue;
        }
        let (margins, mut builds) = (Margins::new(&hosts, all, tolerance), Vec::new());
        for build in builds_of(&hosts, &margins) {
            // Of two hosts, the slower is at fault only if it is lopsided and the other is not. Else it may be built so.
            let is_lopsided = |host: &&&Host| !by_itself(&[host]).unevenness.is_empty();
            let is_telling = build.len() >= MIN_COMPARABLE_PARTS
                || build.len() == 2 && build.iter().filter(is_lopsided).count() == 1;
            match build[..] {
                [one, other] if !is_telling && !margins.agree(one, other) => {
                    builds.extend([one, other].map(|host| (vec![host], Naming::Never)));
                }
                _ => builds.push((build, if is_telling { Naming::Freely } else { Naming::Never })),
            }
        }
        for (number, (build, naming)) in builds.iter().enumerate() {
            build.iter().for_each(|host| _ = numbers.entry(host.name).or_insert(number));
            let mut class = match build.len() {
                1 => by_itself(build),
                _ => by_position(all.of_some(&members_of(build), *naming), slots),
            };
            let others = builds.iter().map(|(other, _)| other[0]);
            for better in others.filter(|other| !margins.is_ever_slower(other, build[0])) {
                let names = host_list(&Vec::from_iter(build.iter().map(|host| host.name)));
                class.unevenness.extend(margins.slower(build[0], better).map(|measure| {
                    let remark = format!(
                        "The {} of some links is worse within {names} than within host {}, which has the same devices. \
                         That cannot be told from other wiring.",
                        measure.name, better.name
                    );
                    (measure.clone(), remark)
                }));
            }
            classes.push(class);
        }
    }
    classes
}

fn by_position<'a>(mut class: Class<'a>, slots: &Slots) -> Class<'a> {
    let positions = Vec::from_iter(class.paths.iter().map(|ends| ends.map(|end| slots.of[&end])));
    class.find_usual_transports(|member| positions[member]);
    class.subtract(|_, gauge| usual_by_position(gauge, |member| Some(positions[member]), 0.5));
    class
}
