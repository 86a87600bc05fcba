//! A dot for each rank: its time as a multiple of its peers'. The culprits have their numbers.

use std::collections::HashSet;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::axis::Axis;
use super::{Area, Drawing, FAINT_INK, GRID, INK, LINE_HEIGHT, MARGIN, SAFE, Span, WIDTH, WRONG};
use super::{draw_dashes, label, upright_label};
use crate::check::RankPlot;

const HEIGHT: i32 = 240;
const SPAN: Span = (76, WIDTH - 2 * MARGIN);
const MAX_TICKS: usize = 8;
const MAX_LABELS: usize = 6;

pub struct Layout<'a> {
    plot: &'a RankPlot,
    y: Axis,
}

impl<'a> Layout<'a> {
    pub fn new(plot: &'a RankPlot) -> Self {
        let multiples = || plot.ranks.iter().map(|dot| dot.1);
        let (low, high) =
            (multiples().fold(0.9, f64::min), multiples().fold(plot.names_from.min(4.0), f64::max));
        Self { plot, y: Axis::between((low - 0.05 * high).max(0.0), high + 0.15 * (high - low), 7) }
    }
}

impl Drawing for Layout<'_> {
    fn height(&self) -> i32 {
        HEIGHT + 2 * LINE_HEIGHT + 8
    }

    fn draw(&self, area: &Area) -> Result<()> {
        let (ranks, (left, right)) = (&self.plot.ranks, SPAN);
        let x = |index: usize| {
            left + ((index as f64 + 0.5) / ranks.len() as f64 * f64::from(right - left)) as i32
        };
        let y = |multiple: f64| self.y.pixel(multiple, (HEIGHT, 0));
        for (at, text) in self.y.ticks((HEIGHT, 0)) {
            area.draw(&PathElement::new([(left, at), (right, at)], GRID))?;
            label(area, &text, (left - 8, at - LINE_HEIGHT / 2), HPos::Right, &INK)?;
        }
        // Jobs on different hosts all have a rank 0, so there the axis counts them.
        let is_of_jobs = ranks.len() > 1 && ranks.iter().all(|dot| dot.0.rank == 0);
        let step = ranks.len().div_ceil(MAX_TICKS).next_power_of_two();
        for (index, (place, ..)) in ranks.iter().enumerate().step_by(step) {
            area.draw(&PathElement::new([(x(index), HEIGHT), (x(index), HEIGHT + 4)], INK))?;
            let number = if is_of_jobs { index + 1 } else { place.rank as usize };
            label(area, &number.to_string(), (x(index), HEIGHT + 6), HPos::Center, &INK)?;
        }
        area.draw(&PathElement::new([(left, 0), (left, HEIGHT), (right, HEIGHT)], INK))?;
        let title = if is_of_jobs { "Host, in order of name" } else { "Rank" };
        label(area, title, (left.midpoint(right), HEIGHT + 6 + LINE_HEIGHT), HPos::Center, &INK)?;
        upright_label(area, "Time over the median", (MARGIN + LINE_HEIGHT / 2, HEIGHT / 2))?;
        if y(self.plot.names_from) >= 0 {
            draw_dashes(
                area,
                vec![(left, y(self.plot.names_from)), (right, y(self.plot.names_from))],
                FAINT_INK,
            )?;
        }

        let (radius, mut drawn, mut labels) = (if ranks.len() > 64 { 2 } else { 4 }, HashSet::new(), 0);
        for wants_culprits in [false, true] {
            for (index, (place, multiple, _)) in
                ranks.iter().enumerate().filter(|(_, dot)| dot.2 == wants_culprits)
            {
                let at = (x(index), y(*multiple));
                // A dot that another hides only makes the page larger.
                if !drawn.insert((at.0 / 2, at.1 / 2, wants_culprits)) {
                    continue;
                }
                let (radius, colour) = if wants_culprits { (5, WRONG) } else { (radius, SAFE) };
                area.draw(&Circle::new(at, radius, colour.filled()))?;
                if wants_culprits && labels < MAX_LABELS {
                    labels += 1;
                    let name = if is_of_jobs { place.host.clone() } else { format!("rank {}", place.rank) };
                    let (shift, align) =
                        if at.0 > left.midpoint(right) { (-9, HPos::Right) } else { (9, HPos::Left) };
                    label(area, &name, (at.0 + shift, at.1 - LINE_HEIGHT / 2), align, &WRONG)?;
                }
            }
        }
        Ok(())
    }
}
