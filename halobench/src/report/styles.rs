//! Deals colours and markers to the series of a whole report, so that each keeps its own from plot to plot.

use std::collections::HashMap;

use super::figure::{Figure, MAX_SERIES, Plot, Series};

/// Style `n` has colour `n % MAX_SERIES`. Styles of one colour have different markers.
const STYLES: usize = MAX_SERIES * MAX_SERIES;

pub fn deal<'a>(figures: impl Iterator<Item = &'a mut Figure>) {
    let mut plots: Vec<&mut Vec<Series>> = figures
        .filter_map(|figure| match &mut figure.plot {
            Plot::Lines(lines) => Some(&mut lines.series),
            _ => None,
        })
        .collect();
    // Two series of one plot are never the same thing, so there the name counts too.
    let identities = |plot: &[Series]| -> Vec<String> {
        let is_shared = |one: &Series| plot.iter().filter(|other| other.identity == one.identity).count() > 1;
        plot.iter().map(|one| one.identity.clone() + if is_shared(one) { &one.name } else { "" }).collect()
    };
    let members: Vec<_> = plots.iter().map(|plot| identities(plot)).collect();

    let mut styles: HashMap<&str, usize> = HashMap::new();
    let mut styles_by_name: HashMap<String, usize> = HashMap::new();
    let mut styles_by_kin: HashMap<String, usize> = HashMap::new();
    let mut colour_uses = [0_usize; MAX_SERIES];
    for (plot, identities) in plots.iter_mut().zip(&members) {
        let has_legend = plot.len() > 1;
        for (series, identity) in plot.iter_mut().zip(identities) {
            let namesake = styles_by_name.get(&series.name).copied();
            let kinsman = styles_by_kin.get(&series.kin).copied();
            series.style = styles.get(identity.as_str()).copied().unwrap_or_else(|| {
                let neighbours = members.iter().filter(|plot| plot.contains(identity)).flatten();
                let taken: Vec<_> =
                    neighbours.filter_map(|other| styles.get(other.as_str()).copied()).collect();
                let drawback = |&style: &usize| {
                    let colour = style % MAX_SERIES;
                    let is_colour_taken = taken.iter().any(|other| other % MAX_SERIES == colour);
                    // A series that stands alone needs no colour to itself.
                    let uses = if has_legend { colour_uses[colour] } else { 0 };
                    let is_unlike = [namesake, kinsman].map(|like| like != Some(style));
                    (taken.contains(&style), is_colour_taken, is_unlike, uses)
                };
                let style = (0..STYLES).min_by_key(drawback).unwrap_or(0);
                colour_uses[style % MAX_SERIES] += usize::from(has_legend);
                styles.insert(identity, style);
                style
            });
            styles_by_kin.entry(series.kin.clone()).or_insert(series.style);
            if has_legend {
                styles_by_name.entry(series.name.clone()).or_insert(series.style);
            }
        }
    }
}
