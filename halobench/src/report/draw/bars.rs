//! Horizontal bars from zero, with interval whiskers.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::axis::Axis;
use super::{
    Area, Drawing, FAINT_INK, GRID, INK, LINE_HEIGHT, LONGEST_WHISKER, MARGIN, Paragraph, SAFE, WIDTH, WRONG,
    draw_dashes, font, label,
};
use crate::report::figure::{Bar, Scale};
use crate::stats::Estimate;
use crate::wording::{multiple, number};

const NAME_WIDTH: i32 = 156;
/// The values stand in a column beyond the axis.
const SPAN: (i32, i32) = (MARGIN + NAME_WIDTH + MARGIN, WIDTH - 76);
const PADDING: i32 = 8;
const HALF_THICKNESS: i32 = 10;

pub struct Layout<'a> {
    rows: Vec<(&'a Bar, Paragraph)>,
    /// Whether every time is known as a multiple of the copy.
    in_copies: bool,
}

impl<'a> Layout<'a> {
    pub fn new(bars: &'a [Bar]) -> Self {
        Self {
            rows: bars.iter().map(|bar| (bar, Paragraph::new(&bar.name, NAME_WIDTH))).collect(),
            in_copies: bars.iter().all(|bar| bar.time_us.is_none() || bar.times_copy.is_some()),
        }
    }

    fn length(&self, bar: &Bar) -> Option<Estimate> {
        if self.in_copies { bar.times_copy } else { bar.time_us }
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
        let lengths = self.rows.iter().filter_map(|(bar, _)| self.length(bar));
        let ends = lengths.map(|length| length.bounds().1.min(length.value * LONGEST_WHISKER));
        let axis = Axis::new(Scale::Linear, ends.chain(self.in_copies.then_some(1.0)), 5);
        let bottom = self.rows_height();
        for (x, text) in axis.ticks(SPAN) {
            area.draw(&PathElement::new([(x, 0), (x, bottom + 4)], if x == SPAN.0 { INK } else { GRID }))?;
            label(area, &text, (x, bottom + 5), HPos::Center, &INK)?;
        }
        area.draw(&PathElement::new([(SPAN.0, bottom), (SPAN.1, bottom)], INK))?;
        let (unit, show): (_, fn(f64) -> String) =
            if self.in_copies { ("× copy", multiple) } else { ("µs", number) };
        let title = format!("Time per iteration ({unit})");
        label(area, &title, (SPAN.0.midpoint(SPAN.1), bottom + PADDING + LINE_HEIGHT), HPos::Center, &INK)?;
        if self.in_copies {
            let x = axis.pixel(1.0, SPAN);
            draw_dashes(area, vec![(x, 0), (x, bottom)], FAINT_INK)?;
        }

        let mut top = PADDING;
        for (bar, name) in &self.rows {
            name.draw(area, (MARGIN + NAME_WIDTH, top), HPos::Right, &font(&INK))?;
            let middle = top + name.height() / 2;
            top += name.height() + 2 * PADDING;
            let beside = |x: i32| (x + 6, middle - LINE_HEIGHT / 2);
            let Some(time) = self.length(bar) else {
                label(area, "FAILED verification", beside(SPAN.0), HPos::Left, &WRONG)?;
                continue;
            };
            let [end, low, high] =
                [time.value, time.bounds().0, time.bounds().1].map(|time| axis.pixel(time, SPAN));
            let corners = [(SPAN.0, middle - HALF_THICKNESS), (end, middle + HALF_THICKNESS)];
            // An unsafe policy is drawn hollow, so that it stands out in grey too.
            area.draw(&Rectangle::new(
                corners,
                if bar.is_safe { SAFE.mix(0.7).filled() } else { WRONG.stroke_width(2) },
            ))?;
            if time.interval.is_some() {
                // A whisker that leaves the axis has no cap there.
                let cap = if high > SPAN.1 { 0 } else { 5 };
                let high = high.min(SPAN.1);
                let whisker = [(low, -5), (low, 5), (low, 0), (high, 0), (high, -cap), (high, cap)];
                area.draw(&PathElement::new(whisker.map(|(x, y)| (x, middle + y)), INK))?;
            }
            label(area, &show(time.value), beside(SPAN.1 + 6), HPos::Left, &INK)?;
        }
        Ok(())
    }
}
