//! The data of the heat maps: one measure of every path of a job.

use std::collections::{BTreeSet, HashMap};

use super::paths::Class;
use super::{Inquiry, MIN_COMPARABLE_PARTS};
use crate::results::{Place, group_by};
use crate::wording::number;

#[derive(Clone)]
pub struct PairMap {
    pub what: String,
    pub measure: String,
    /// The measure's column in the CSV.
    pub column: &'static str,
    /// Whether its figures are MB/s. Otherwise they are µs.
    pub is_rate: bool,
    /// In the order of their ranks.
    pub places: Vec<Place>,
    pub cells: Vec<PairCell>,
}

impl PairMap {
    /// The unit in which it is drawn.
    pub fn unit(&self) -> &'static str {
        if self.is_rate { "GB/s" } else { "µs" }
    }

    /// A figure in that unit.
    pub fn show(&self, figure: f64) -> String {
        number(if self.is_rate { figure / 1e3 } else { figure })
    }
}

#[derive(Clone)]
pub struct PairCell {
    /// The sender and the receiver, as indices of the map's places.
    pub ends: [usize; 2],
    pub figure: f64,
    /// Its time as a multiple of what is usual for its like.
    pub multiple: f64,
    /// Whether it runs through a culprit.
    pub is_named: bool,
}

/// Those with a culprit come first.
pub(super) fn all(inquiry: &Inquiry, classes: &[Class]) -> Vec<PairMap> {
    let sheets = group_by(classes, |class| (&class.job, class.sheet));
    let maps = sheets.iter().flat_map(|sheet| [true, false].map(|is_rate| map(inquiry, sheet, is_rate)));
    let mut maps = Vec::from_iter(maps.flatten());
    maps.sort_by_key(|map| !map.cells.iter().any(|cell| cell.is_named));
    maps
}

fn map(inquiry: &Inquiry, classes: &[&Class], is_rate: bool) -> Option<PairMap> {
    let mut ids = Vec::from_iter(BTreeSet::from_iter(
        classes.iter().flat_map(|class| class.paths.as_flattened()).copied(),
    ));
    ids.sort_by_key(|&id| &inquiry.places[id]);
    let indices: HashMap<_, _> = ids.iter().zip(0..).collect();
    let (mut cells, mut shown) = (Vec::new(), None);
    for class in classes {
        let Some((measure, gauge)) = class.measured_by(is_rate) else { continue };
        let centre = gauge.median_score()?;
        shown = Some(measure);
        cells.extend(class.paths.iter().enumerate().filter_map(|(member, &ends)| {
            let figure = gauge.figures[member].or(Some(gauge.figure_at(member, gauge.scores[member]?)))?;
            let usual = gauge.figure_at(member, centre).max(f64::MIN_POSITIVE);
            Some(PairCell {
                ends: ends.map(|end| indices[&end]),
                figure,
                multiple: if is_rate { usual / figure } else { figure / usual },
                is_named: inquiry.culprit_on(ends).is_some(),
            })
        }));
    }
    cells.sort_by_key(|cell| cell.ends);
    let describe =
        |class: &&Class| class.describe(super::suspects::links(&class.paths).len(), &inquiry.places);
    let measure = shown.filter(|_| ids.len() >= MIN_COMPARABLE_PARTS)?;
    Some(PairMap {
        what: Vec::from_iter(classes.iter().take(4).map(describe)).join("; "),
        measure: measure.name.clone(),
        column: measure.key,
        is_rate,
        places: ids.iter().map(|&id| inquiry.places[id].clone()).collect(),
        cells,
    })
}
