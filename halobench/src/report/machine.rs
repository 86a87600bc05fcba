//! The figures of a machine's assessment: its ranks beside each other, and a heat map of its pairs.

use super::draw::MAX_SQUARES;
use super::figure::{Figure, Plot};
use crate::check::Assessment;

/// Of each kind. Those with a culprit come first.
const MAX_FIGURES: usize = 4;

pub fn figures(machine: &Assessment) -> impl Iterator<Item = Figure> {
    let ranks = machine.rank_plots.iter().take(MAX_FIGURES).map(|plot| Figure {
        name: "ranks",
        title: format!("Each rank beside its peers: {}", plot.measure),
        subtitle: plot.what.clone(),
        remarks: vec!["Higher is slower. A rank above the dashed line can be named.".into()],
        plot: Plot::Ranks(plot.clone()),
    });
    let pairs = machine.pair_maps.iter().take(MAX_FIGURES).map(|map| {
        let per_square = map.places.len().div_ceil(MAX_SQUARES);
        let squares = format!("Each square shows the slowest pair of {per_square} × {per_square} ranks.");
        let marks = "A dot marks a path through a culprit. White was not measured.".into();
        let [least, most] =
            [f64::min, f64::max].map(|pick| map.cells.iter().map(|cell| cell.figure).reduce(pick));
        let range = least
            .zip(most)
            .map(|(least, most)| format!("From {} to {} {}.", map.show(least), map.show(most), map.unit()));
        Figure {
            name: "pairs",
            title: format!("Each pair beside its peers: {}, in {}", map.measure, map.unit()),
            subtitle: map.what.clone(),
            remarks: range.into_iter().chain((per_square > 1).then_some(squares)).chain([marks]).collect(),
            plot: Plot::Pairs(map.clone()),
        }
    });
    ranks.chain(pairs)
}
