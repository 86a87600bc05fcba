//! Slow links, and the ranks and hosts all of whose links are slow.

use super::culprit::{Part, Reason};
use super::paths::Class;
use super::peers::Population;
use super::suspects::{self, Level, WIDE_LEVELS};
use super::{BLUNTEST_USEFUL, FEWEST_ALIKE, Inquiry};
use crate::results::{Place, PlaceId};
use crate::stats::lower_median;
use crate::wording::count;

/// One measure of every path of a job.
#[derive(Clone)]
pub struct PairMap {
    pub what: String,
    pub measure: String,
    /// The measure's column in the CSV.
    pub column: &'static str,
    /// In the order of their ranks.
    pub places: Vec<Place>,
    pub cells: Vec<PairCell>,
}

#[derive(Clone)]
pub struct PairCell {
    /// The sender and the receiver, as indices of the map's places.
    pub ends: [usize; 2],
    pub figure: Option<f64>,
    /// Its time as a multiple of the median of its like.
    pub multiple: f64,
    /// Whether it runs through a culprit.
    pub is_named: bool,
}

impl Inquiry<'_> {
    /// The widest culprit that a path runs through.
    pub(super) fn culprit_on(&self, ends: [PlaceId; 2]) -> Option<Part> {
        // Looking through a few culprits is quicker than listing a path's parts.
        if self.reasons.len() <= 16 && !self.reasons.keys().any(|part| part.carries(ends, &self.places)) {
            return None;
        }
        Part::along(ends, &self.places).into_iter().find(|part| self.reasons.contains_key(part))
    }

    /// The members of a class that no culprit explains, and their ends.
    fn unexplained(&self, class: &Class) -> (Vec<usize>, Vec<[PlaceId; 2]>) {
        class.paths.iter().copied().enumerate().filter(|(_, ends)| self.culprit_on(*ends).is_none()).unzip()
    }

    fn blame_all(&mut self, part: &Part, reasons: Vec<Reason>, way: &str, class: &Class) {
        for reason in reasons {
            self.blame(part.clone(), reason.qualified(way).on_path(&class.transport));
        }
    }
}

pub(super) fn judge(inquiry: &mut Inquiry, classes: &[Class]) {
    for level in WIDE_LEVELS {
        classes.iter().for_each(|class| judge_wide_parts(inquiry, class, level));
    }
    classes.iter().for_each(|class| judge_links(inquiry, class));
}

fn judge_wide_parts(inquiry: &mut Inquiry, class: &Class, level: Level) {
    let (members, paths) = inquiry.unexplained(class);
    let suspects = suspects::at(level, &paths, &inquiry.places);
    if suspects.is_empty() || suspects::links(&paths).len() < FEWEST_ALIKE {
        return;
    }
    if level == Level::HostLink && suspects.len() == 1 && inquiry.criteria.min_bandwidth.is_none() {
        inquiry.notes.insert(
            "With two hosts, the link between them has no peer but its other direction. If both are slow, only \
             --min-bandwidth or --max-latency can show it."
                .into(),
        );
    }
    let units = members.iter().map(|&member| [member; 2]).collect();
    let population = Population::new(&class.gauges, units, suspects.len(), inquiry.criteria.tolerance());
    for suspect in suspects {
        let mut told = Vec::new();
        for (way, paths) in suspect.ways.iter().filter(|(_, paths)| paths.len() > 1) {
            let mut reasons = population.reasons_against(paths);
            reasons.retain(|reason| !told.contains(&reason.measure));
            told.extend(reasons.iter().map(|reason| reason.measure));
            inquiry.blame_all(&suspect.part, reasons, way, class);
        }
    }
}

fn judge_links(inquiry: &mut Inquiry, class: &Class) {
    let ((members, paths), tolerance) = (inquiry.unexplained(class), inquiry.criteria.tolerance());
    let links = suspects::links(&paths);
    let is_limited = inquiry.criteria.limits_paths();
    let what = class.what(&count(links.len(), "link"));
    if links.len() < FEWEST_ALIKE {
        if !links.is_empty() && !is_limited {
            let remark = format!("There are too few peers to judge the {what}");
            match widest_gap(class, &members) > BLUNTEST_USEFUL {
                true => inquiry
                    .doubts
                    .insert(format!("{remark}, and they differ widely. Measure more pairs like them.")),
                false => inquiry.notes.insert(format!("{remark}.")),
            };
        }
        return;
    }
    // Both directions together show a smaller slowdown. Each by itself shows one that goes one way.
    let units = links.iter().map(|(_, ways)| ways.map(|path| members[path])).collect();
    let both_ways = Population::new(&class.gauges, units, links.len(), tolerance);
    let one_way =
        Population::new(&class.gauges, members.iter().map(|&it| [it; 2]).collect(), paths.len(), tolerance);
    for (index, (ends, ways)) in links.iter().enumerate() {
        let of_each = ways.map(|path| one_way.reasons_against(&[path]));
        let together = both_ways.reasons_against(&[index]);
        if together.is_empty() || of_each[0].is_empty() != of_each[1].is_empty() {
            for (path, reasons) in ways.iter().zip(of_each).filter(|(_, reasons)| !reasons.is_empty()) {
                let way = suspects::direction(paths[*path], &inquiry.places);
                inquiry.blame_all(&Part::Link(*ends), reasons, &way, class);
            }
        } else {
            inquiry.blame_all(&Part::Link(*ends), together, "", class);
        }
    }
    if let Some((.., names_from)) = both_ways.sharpest()
        && inquiry.compared(what, links.len(), names_from, is_limited)
    {
        inquiry.judged.extend(class.paths.as_flattened());
    }
}

/// The most that any two of these members differ by, as a multiple.
fn widest_gap(class: &Class, members: &[usize]) -> f64 {
    let gaps = class.measured().map(|(_, gauge)| {
        let scores = || members.iter().filter_map(|&member| gauge.scores[member]);
        scores().fold(f64::MIN, f64::max) - scores().fold(f64::MAX, f64::min)
    });
    gaps.fold(0.0, f64::max).exp()
}

/// A job's classes share a map as long as they have no path in common, as with one transport, or with `auto`.
pub(super) fn maps(inquiry: &Inquiry, classes: &[Class]) -> Vec<PairMap> {
    let mut sheets: Vec<Vec<&Class>> = Vec::new();
    for class in classes {
        let is_apart = |other: &&Class| {
            other.job == class.job && !class.paths.iter().any(|path| other.paths.binary_search(path).is_ok())
        };
        // Classes come in the order of their transports, so the last sheet is the likeliest to have the same one.
        match sheets.iter_mut().rev().take(8).find(|sheet| sheet.iter().all(is_apart)) {
            Some(sheet) => sheet.push(class),
            None => sheets.push(vec![class]),
        }
    }
    let mut maps: Vec<_> = sheets
        .iter()
        .flat_map(|sheet| [true, false].map(|is_rate| map(inquiry, sheet, is_rate)))
        .flatten()
        .collect();
    maps.sort_by_key(|map| !map.cells.iter().any(|cell| cell.is_named));
    maps
}

fn map(inquiry: &Inquiry, classes: &[&Class], is_rate: bool) -> Option<PairMap> {
    let mut ids: Vec<_> = classes.iter().flat_map(|class| class.paths.as_flattened()).copied().collect();
    ids.sort_unstable();
    ids.dedup();
    ids.sort_by_key(|&id| &inquiry.places[id]);
    let mut indices = vec![0; inquiry.places.len()];
    ids.iter().enumerate().for_each(|(index, &id)| indices[id] = index);
    let (mut cells, mut shown) = (Vec::new(), None);
    for class in classes {
        let Some((measure, gauge)) = class.measured().find(|(measure, _)| measure.is_rate == is_rate) else {
            continue;
        };
        let centre = lower_median(&mut gauge.scores.iter().flatten().copied().collect::<Vec<_>>())?;
        shown = Some(measure);
        cells.extend(class.paths.iter().enumerate().filter_map(|(member, &ends)| {
            Some(PairCell {
                ends: ends.map(|end| indices[end]),
                figure: gauge.figures[member],
                multiple: (gauge.scores[member]? - centre).exp(),
                is_named: inquiry.culprit_on(ends).is_some(),
            })
        }));
    }
    cells.sort_by_key(|cell| cell.ends);
    let whats: Vec<_> = classes.iter().take(4).map(|class| class.what("Pairs")).collect();
    let places = ids.iter().map(|&id| inquiry.places[id].clone()).collect();
    let measure = shown.filter(|_| ids.len() >= FEWEST_ALIKE)?;
    Some(PairMap {
        what: whats.join(". "),
        measure: measure.name.clone(),
        column: measure.key,
        places,
        cells,
    })
}
