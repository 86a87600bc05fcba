//! Horizontal bars from zero, with interval whiskers.

use anyhow::Result;
use plotters::coord::ranged1d::{BoldPoints, ValueFormatter};
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::axis::Axis;
use super::{Area, Drawing, GRID, INK, LINE_HEIGHT, MARGIN, Paragraph, SAFE, WIDTH, WRONG, font};
use crate::report::figure::{Bar, Scale};
use crate::wording::number;

const NAME_WIDTH: i32 = 156;
/// The value of the longest bar is written beyond the axis.
const SPAN: (i32, i32) = (MARGIN + NAME_WIDTH + MARGIN, WIDTH - 76);
const PADDING: i32 = 8;
const HALF_THICKNESS: i32 = 10;

pub struct Layout<'a> {
    rows: Vec<(&'a Bar, Paragraph)>,
}

impl<'a> Layout<'a> {
    pub fn new(bars: &'a [Bar]) -> Self {
        Self { rows: bars.iter().map(|bar| (bar, Paragraph::new(&bar.name, NAME_WIDTH))).collect() }
    }

    fn rows_height(&self) -> i32 {
        self.rows.iter().map(|(_, name)| name.height() + 2 * PADDING).sum()
    }
}

impl Drawing for Layout<'_> {
    fn height(&self) -> i32 {
        self.rows_height() + PADDING + 2 * LINE_HEIGHT
    }

    fn draw(&self, area: &Area) -> Result<()> {
        let highest = self.rows.iter().filter_map(|(bar, _)| Some(bar.time_us?.bounds().1));
        let axis = Axis::new(Scale::Linear, highest, 4);
        let bottom = self.rows_height();
        let label =
            |text: &str, at, align, colour| Paragraph::new(text, WIDTH).draw(area, at, align, &font(colour));
        for tick in axis.key_points(BoldPoints(0)) {
            let x = axis.map(&tick, SPAN);
            area.draw(&PathElement::new([(x, 0), (x, bottom + 4)], if tick == 0.0 { INK } else { GRID }))?;
            label(&axis.format_ext(&tick), (x, bottom + 5), HPos::Center, &INK)?;
        }
        area.draw(&PathElement::new([(SPAN.0, bottom), (SPAN.1, bottom)], INK))?;
        let centre = SPAN.0.midpoint(SPAN.1);
        label("Time per iteration (µs)", (centre, bottom + PADDING + LINE_HEIGHT), HPos::Center, &INK)?;

        let mut top = PADDING;
        for (bar, name) in &self.rows {
            name.draw(area, (MARGIN + NAME_WIDTH, top), HPos::Right, &font(&INK))?;
            let middle = top + name.height() / 2;
            top += name.height() + 2 * PADDING;
            let beside = |x: i32| (x + 6, middle - LINE_HEIGHT / 2);
            let Some(time) = bar.time_us else {
                label("FAILED verification", beside(SPAN.0), HPos::Left, &WRONG)?;
                continue;
            };
            let [end, low, high] =
                [time.value, time.bounds().0, time.bounds().1].map(|time| axis.map(&time, SPAN));
            let corners = [(SPAN.0, middle - HALF_THICKNESS), (end, middle + HALF_THICKNESS)];
            // An unsafe policy is drawn hollow, so that it stands out in grey too.
            area.draw(&Rectangle::new(
                corners,
                if bar.is_safe { SAFE.mix(0.7).filled() } else { WRONG.stroke_width(2) },
            ))?;
            if time.interval.is_some() {
                let whisker = [(low, -5), (low, 5), (low, 0), (high, 0), (high, -5), (high, 5)];
                area.draw(&PathElement::new(whisker.map(|(x, y)| (x, middle + y)), INK))?;
            }
            label(&number(time.value), beside(high), HPos::Left, &INK)?;
        }
        Ok(())
    }
}
