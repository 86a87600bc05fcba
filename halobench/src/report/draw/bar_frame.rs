//! What stands around horizontal bars of time: a name for each, and the axis below.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::axis::Axis;
use super::{Area, GRID, INK, LINE_HEIGHT, MARGIN, Paragraph, Pixel, Span, WIDTH, font, label};

const NAME_WIDTH: i32 = 156;
/// The pixels of the axis. The values stand in a column beyond it.
pub const SPAN: Span = (MARGIN + NAME_WIDTH + MARGIN, WIDTH - 76);
const PADDING: i32 = 8;
const HALF_THICKNESS: i32 = 10;

pub struct BarFrame {
    names: Vec<Paragraph>,
}

impl BarFrame {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self { names: names.map(|name| Paragraph::new(name, NAME_WIDTH)).collect() }
    }

    pub fn rows_height(&self) -> i32 {
        self.names.iter().map(|name| name.height() + 2 * PADDING).sum()
    }

    pub fn height(&self) -> i32 {
        self.rows_height() + PADDING + 2 * LINE_HEIGHT
    }

    /// Returns the height of each row's middle.
    pub fn draw(&self, area: &Area, axis: &Axis, unit: &str) -> Result<Vec<i32>> {
        let bottom = self.rows_height();
        for (x, text) in axis.ticks(SPAN) {
            area.draw(&PathElement::new([(x, 0), (x, bottom + 4)], if x == SPAN.0 { INK } else { GRID }))?;
            label(area, &text, (x, bottom + 5), HPos::Center, &INK)?;
        }
        area.draw(&PathElement::new([(SPAN.0, bottom), (SPAN.1, bottom)], INK))?;
        let title = format!("Time per iteration ({unit})");
        label(area, &title, (SPAN.0.midpoint(SPAN.1), bottom + PADDING + LINE_HEIGHT), HPos::Center, &INK)?;

        let (mut top, mut middles) = (PADDING, Vec::new());
        for name in &self.names {
            name.draw(area, (MARGIN + NAME_WIDTH, top), HPos::Right, &font(&INK))?;
            middles.push(top + name.height() / 2);
            top += name.height() + 2 * PADDING;
        }
        Ok(middles)
    }
}

/// The corners of a bar in the row with this `middle`.
pub fn bar_between(start: i32, end: i32, middle: i32) -> [Pixel; 2] {
    [(start, middle - HALF_THICKNESS), (end, middle + HALF_THICKNESS)]
}

pub fn draw_value(area: &Area, value: &str, middle: i32) -> Result<()> {
    label(area, value, (SPAN.1 + 12, middle - LINE_HEIGHT / 2), HPos::Left, &INK)
}
