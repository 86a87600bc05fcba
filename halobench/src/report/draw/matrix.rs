//! The race matrix: policies down, stencils across, each verdict in words as well as colour.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::{Area, Drawing, INK, LINE_HEIGHT, MARGIN, Paragraph, SAFE, WIDTH, WRONG, font};
use crate::report::figure::RaceCell;
use crate::results::group_by;

const NAME_WIDTH: i32 = 136;
const HEADER_HEIGHT: i32 = LINE_HEIGHT + 6;
const ROW_HEIGHT: i32 = 2 * LINE_HEIGHT + 10;

pub struct Layout<'a> {
    policies: Vec<Vec<&'a RaceCell>>,
    stencils: Vec<&'a str>,
}

impl<'a> Layout<'a> {
    pub fn new(cells: &'a [RaceCell]) -> Self {
        let mut stencils: Vec<_> = cells.iter().map(|cell| cell.stencil.as_str()).collect();
        stencils.sort_unstable();
        stencils.dedup();
        Self { policies: group_by(cells, |cell| cell.policy.clone()), stencils }
    }
}

impl Drawing for Layout<'_> {
    fn height(&self) -> i32 {
        HEADER_HEIGHT + self.policies.len() as i32 * ROW_HEIGHT
    }

    fn draw(&self, area: &Area) -> Result<()> {
        let width = (WIDTH - 3 * MARGIN - NAME_WIDTH) / self.stencils.len() as i32;
        let lefts = || self.stencils.iter().zip((0..).map(|column| 2 * MARGIN + NAME_WIDTH + column * width));
        for (stencil, left) in lefts() {
            let heading = Paragraph(vec![format!("{stencil} stencil")]);
            heading.draw(area, (left + width / 2, 0), HPos::Center, &font(&INK))?;
        }
        for (cells, row) in self.policies.iter().zip(0..) {
            let top = HEADER_HEIGHT + row * ROW_HEIGHT;
            let centred = |text: &Paragraph| top + (ROW_HEIGHT - text.height()) / 2;
            let name = Paragraph::new(&cells[0].policy, NAME_WIDTH);
            name.draw(area, (MARGIN + NAME_WIDTH, centred(&name)), HPos::Right, &font(&INK))?;
            for (stencil, left) in lefts() {
                let (fill, lines) = match cells.iter().find(|cell| cell.stencil == *stencil) {
                    None => (INK.mix(0.05), vec!["not run".into()]),
                    Some(RaceCell { is_inconclusive: true, .. }) => {
                        (INK.mix(0.16), vec!["inconclusive".into()])
                    }
                    Some(RaceCell { failed_runs: 0, runs, .. }) => {
                        (SAFE.mix(0.16), vec!["right".into(), format!("in {runs} of {runs}")])
                    }
                    Some(RaceCell { failed_runs, runs, .. }) => {
                        (WRONG.mix(0.6), vec!["WRONG".into(), format!("in {failed_runs} of {runs}")])
                    }
                };
                area.draw(&Rectangle::new(
                    [(left + 2, top + 2), (left + width - 2, top + ROW_HEIGHT - 2)],
                    fill.filled(),
                ))?;
                let verdict = Paragraph(lines);
                verdict.draw(area, (left + width / 2, centred(&verdict)), HPos::Center, &font(&INK))?;
            }
        }
        Ok(())
    }
}
