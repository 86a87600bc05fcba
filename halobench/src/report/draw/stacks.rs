//! Horizontal bars of the parts of a time, laid end to end.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::axis::Axis;
use super::bar_frame::{BarFrame, SPAN, bar_between, draw_value};
use super::{Area, Drawing, FAINT_INK, INK, LINE_HEIGHT, MARGIN, PALETTE, label};
use crate::report::figure::{Scale, Stack};
use crate::wording::number;

/// From dark to light, for print in grey.
const PARTS: [(&str, RGBColor); 3] = [("updates", PALETTE[0]), ("copies", PALETTE[5]), ("idle", WHITE)];
const KEY_WIDTH: i32 = 100;

pub struct Layout<'a> {
    stacks: &'a [Stack],
    frame: BarFrame,
}

impl<'a> Layout<'a> {
    pub fn new(stacks: &'a [Stack]) -> Self {
        Self { stacks, frame: BarFrame::new(stacks.iter().map(|stack| stack.name.as_str())) }
    }
}

fn draw_part(area: &Area, corners: [(i32, i32); 2], colour: RGBColor) -> Result<()> {
    area.draw(&Rectangle::new(corners, colour.filled()))?;
    Ok(area.draw(&Rectangle::new(corners, FAINT_INK))?)
}

impl Drawing for Layout<'_> {
    fn height(&self) -> i32 {
        self.frame.height() + MARGIN + LINE_HEIGHT
    }

    fn draw(&self, area: &Area) -> Result<()> {
        let axis = Axis::new(Scale::Linear, self.stacks.iter().map(|stack| stack.parts_us.iter().sum()), 5);
        let middles = self.frame.draw(area, &axis, "µs")?;
        for (stack, middle) in self.stacks.iter().zip(middles) {
            let mut end_us = 0.0;
            for (part_us, (_, colour)) in stack.parts_us.into_iter().zip(PARTS) {
                let [start, end] = [end_us, end_us + part_us].map(|us| axis.pixel(us, SPAN));
                draw_part(area, bar_between(start, end, middle), colour)?;
                end_us += part_us;
            }
            draw_value(area, &number(end_us), middle)?;
        }
        let top = self.frame.height() + MARGIN;
        for ((name, colour), left) in PARTS.into_iter().zip((SPAN.0..).step_by(KEY_WIDTH as usize)) {
            draw_part(area, [(left, top + 3), (left + 14, top + LINE_HEIGHT - 3)], colour)?;
            label(area, name, (left + 20, top), HPos::Left, &INK)?;
        }
        Ok(())
    }
}
